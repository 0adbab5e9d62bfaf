"""COCO JSON files of images and boxes."""

import json
import os
from typing import Any

from keras_ssl import remote
from keras_ssl.data.sample import Annotation, Box, Sample
from keras_ssl.errors import InputError


def read_coco(path: str) -> list[Sample]:
    """Classes go by their names, since two files may number them differently."""
    try:
        return _samples(json.loads(remote.read_listing(path)), path)
    except InputError:
        raise
    except (KeyError, ValueError, TypeError, AttributeError, RecursionError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is not a COCO file of images and boxes: {problem}.") from None


def _samples(contents: dict[str, Any], path: str) -> list[Sample]:
    names = {image["id"]: image["file_name"].replace("\\", "/") for image in contents["images"]}
    if not names or len(set(names.values())) < len(contents["images"]):
        raise InputError(f"{path} must list some images, each with an id and a file_name of its own.")
    classes = {category["id"]: str(category["name"]).strip() for category in contents.get("categories", ())}
    boxes: dict[Any, list[Box]] = {image: [] for image in names}
    for thing in contents.get("annotations", ()):
        for key, known in (("image_id", names), ("category_id", classes)):
            if thing[key] not in known:
                raise InputError(f"{path} has an annotation with the unknown {key} {thing[key]!r}. Add or correct it.")
        left, top, width, height = map(float, thing["bbox"])
        corners, is_crowd = (left, top, left + width, top + height), bool(int(thing.get("iscrowd", 0)))
        boxes[thing["image_id"]].append(Box(classes[thing["category_id"]], corners, is_crowd=is_crowd))

    folder, samples = _image_folder(path, list(names.values())), []
    for image in contents["images"]:
        name, size = names[image["id"]], (int(image.get("width") or 0), int(image.get("height") or 0))
        annotation = Annotation(tuple(boxes[image["id"]]), size) if "annotations" in contents else None
        samples.append(Sample(name, remote.absolute(os.path.join(folder, name)), annotation=annotation))
    return samples


def _image_folder(path: str, names: list[str]) -> str:
    """The file does not say where its images are. COCO's own instances_train2017.json has them in ../train2017/."""
    folder, file = os.path.split(path)
    part = os.path.splitext(file)[0].rpartition("_")[2]
    # Parts may use the same file names, so a folder of the part's own name comes first.
    places = [part, f"images/{part}", f"../{part}", f"../images/{part}", ".", "images", "data", "../images", ".."]
    candidates = [remote.absolute(f"{folder}/{place}") for place in places]
    some = names[:: max(len(names) // 20, 1)]
    found = [sum(remote.exists(os.path.join(candidate, name)) for name in some) for candidate in candidates]
    if not any(found):
        raise InputError(f"{names[0]}, which {path} lists, was not found. Put the images beside it, or in images/.")
    return candidates[found.index(max(found))]
