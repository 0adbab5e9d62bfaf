from collections import Counter

import pytest

from keras_ssl.data.sample import Sample
from keras_ssl.data.sources import DEMO, read_samples
from keras_ssl.data.splits import by_split, hold_out
from keras_ssl.errors import InputError
from tests.helpers import save_pictures


def read(path):
    return {sample.name: (sample.split, sample.label) for sample in read_samples(str(path))}


@pytest.mark.parametrize(
    "expected",
    [
        {"a.png": ("train", ""), "İş güç.JPG": ("train", "")},
        {"cat/a.png": ("train", "cat"), "dog/2020/b.png": ("train", "dog"), "loose.png": ("train", "")},
        {"car/a.png": ("train", "car"), "train/b.png": ("train", "train"), "unlabelled/c.png": ("train", "")},
        {"Train/cat/a.png": ("train", "cat"), "valid/cat/b.png": ("val", "cat"), "test/c.png": ("test", "")},
        {"download/seg_train/cat/a.png": ("train", "cat"), "download/seg_test/dog/b.png": ("test", "dog")},
        {"train/a.png": ("train", ""), "test1/b.png": ("test", ""), "eval/c.png": ("val", "")},
        {"cat/train/a.png": ("train", "cat"), "cat/test/b.png": ("test", "cat"), "dog/train/c.png": ("train", "dog")},
        {f"{name}/a.png": ("train", name) for name in ("bullet_train", "test_tube", "cat")},
        {"train/cat/a.png": ("train", "cat"), "unlabeled/0/b.png": ("train", ""), "test/cat/c.png": ("test", "cat")},
    ],
)
def test_folder_layouts(tmp_path, expected):
    assert read(save_pictures(tmp_path, expected)) == expected


def test_litter_and_link_loops_are_passed_over(tmp_path):
    save_pictures(tmp_path, ["cat/a.png", "cat/._a.png", "__MACOSX/cat/a.png", ".thumbnails/a.png"])
    (tmp_path / "Thumbs.db").write_text("x")
    (tmp_path / "cat" / "up").symlink_to(tmp_path)
    assert list(read(tmp_path)) == ["cat/a.png"]


def test_linked_folders_and_files_are_followed(tmp_path):
    save_pictures(tmp_path, ["store/dogs/a.png", "store/b.png", "data/cat/c.png"])
    (tmp_path / "data" / "dog").symlink_to(tmp_path / "store" / "dogs")
    (tmp_path / "data" / "cat" / "b.png").symlink_to(tmp_path / "store" / "b.png")
    assert read(tmp_path / "data") == {f"{name}.png": ("train", name[:3]) for name in ("cat/b", "cat/c", "dog/a")}


def test_a_class_from_a_mac_matches_its_namesake(tmp_path):
    found = read(save_pictures(tmp_path, ["train/ko\u0308tu\u0308 huylu/a.png", "test/kötü huylu/b.png"]))
    assert {label for _, label in found.values()} == {"kötü huylu"}


def test_a_test_folder_is_never_taken_for_a_class(tmp_path):
    with pytest.raises(InputError, match="both test/ and cat/"):
        read(save_pictures(tmp_path, ["cat/a.png", "test/cat/b.png"]))


@pytest.mark.parametrize(
    "text",
    [
        "path,label,group,split\nimg/a.png,007,p1,train\nimg/b.png,iyi huylu,p2,test\n",
        "\ufeff Path ;LABEL;Group;Split\r\nimg\\a.png;007;p1;\r\n;;;\r\n\r\nimg\\b.png; iyi huylu ;p2;Test\r\n",
        "Biopsies, 2026\n\nnote\tsplit\tgroup\tlabel\tpath\n"
        "x\ttrain\tp1\t007\timg/a.png\n\ttest\tp2\tiyi huylu\timg/b.png",
        'path,label,group,split,\nimg/a.png,"007",p1\n./img/a.png,007,p1\n"img/b.png",iyi huylu,p2,test,\n',
    ],
)
def test_manifests_as_people_save_them(tmp_path, text):
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert read_samples(str(tmp_path / "list.csv")) == [
        Sample("img/a.png", f"{tmp_path}/img/a.png", "007", "p1", "train"),
        Sample("img/b.png", f"{tmp_path}/img/b.png", "iyi huylu", "p2", "test"),
    ]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"file,label\na.png,x\n", "no column named path"),
        (b"path,label\n", "lists no images"),
        (b"path,label\na.png,Tumor\nb.png,tumor\n", "line 3: label 'tumor' is also written 'Tumor'"),
        (b"path,label\na.png,x\na.png,y\n", "line 3: a.png has another label, group, split or mask on line 2"),
        (b"path,label\n,x\n", "line 2 has no path"),
        (b"path,label\na,b.png,x\n", "line 2 has more cells"),
        (b'path,label\na.png,"x\nb.png,y\n', "open quote"),
        (b"path,split\na.png,tst\n", "line 2: Unknown split 'tst'. Did you mean 'test'"),
        (b"path,label\na.png,caf\xe9\n", "not UTF-8"),
    ],
)
def test_ambiguous_manifests_name_the_cause(tmp_path, contents, message):
    (tmp_path / "list.csv").write_bytes(contents)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "list.csv")


def test_validation_takes_whole_groups_and_never_a_whole_class():
    samples = [Sample(str(n), str(n), "rare" if n < 3 else "ab"[n % 2], f"patient{n // 5}") for n in range(100)]
    samples += [Sample("unlabelled", "unlabelled")]
    held = [sample for sample, chosen in zip(samples, hold_out(samples, share=0.99), strict=True) if chosen]
    assert {sample.label for sample in held} == {"a", "b"}
    assert set(Counter(sample.group for sample in held).values()) == {5}
    assert hold_out(samples).sum() == 20


@pytest.mark.parametrize(
    ("test", "message"), [(Sample("b", "/b", group="p1"), "Group p1 is in both"), (Sample("a", "/x/../a"), "Image /a")]
)
def test_overlap_with_the_test_data_is_refused(test, message):
    with pytest.raises(InputError, match=message):
        by_split([Sample("a", "/a", group="p1")], [test])


def test_demo_digits_are_repeatable_and_no_source_digit_is_in_both_parts():
    samples = read_samples(DEMO)
    train, test = ({sample.group for sample in samples if sample.split == split} for split in ("train", "test"))
    assert len(train) + len(test) == len(train | test) == 1797
    assert len({sample.label for sample in samples if sample.split == "test"}) == 10
    assert samples == read_samples(DEMO)
