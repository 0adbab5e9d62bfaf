"""Whole steps in plain NumPy, networks included, written from the papers. The other methods are in objectives.py.

`student` and `teacher` map a variable's `layer/name` to its value. The encoder is `dense_encoder`.
"""

import keras
import numpy as np

from keras_ssl.layers.normalization import batch_norm


def dense_encoder(size):
    layers = keras.layers
    x = images = keras.Input((size, size, 3))
    for layer in (layers.Flatten(), layers.Dense(12, name="encoder_1"), batch_norm("encoder_1_norm"), layers.ReLU()):
        x = layer(x)
    return keras.Model(images, x)


def mlp(x, weights, name):
    number = 1
    while f"{name}_{number}/kernel" in weights:
        layer = f"{name}_{number}"
        x = (x if number == 1 else np.maximum(x, 0)) @ weights[f"{layer}/kernel"] + weights.get(f"{layer}/bias", 0)
        if f"{layer}_norm/gamma" in weights:
            x = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)
            x = x * weights[f"{layer}_norm/gamma"] + weights[f"{layer}_norm/beta"]
        number += 1
    return x


def embed(views, weights, *heads):
    """Unit embeddings, `[view, image, width]`, with batch statistics over all that is passed."""
    x = np.concatenate(views)
    x = np.maximum(mlp(x.reshape(len(x), -1), weights, "encoder"), 0)
    for head in heads:
        x = mlp(x, weights, head)
    return np.stack(np.split(x / np.linalg.norm(x, axis=1, keepdims=True), len(views)))


def contrast(query, positive, negatives, temperature):
    score = np.exp(query @ positive / temperature)
    return -np.log(score / (score + sum(np.exp(query @ negative / temperature) for negative in negatives)))


def simclr(model, views, student, teacher):
    z = np.concatenate(embed(views, student, "projector"))
    losses = []
    for row in range(len(z)):
        twin = (row + len(z) // 2) % len(z)
        others = [z[other] for other in range(len(z)) if other not in (row, twin)]
        losses.append(contrast(z[row], z[twin], others, model.recipe.temperature))
    return np.mean(losses)


def byol(model, views, student, teacher):
    p, z = embed(views, student, "projector", "predictor"), embed(views, teacher, "projector")
    return np.mean([np.sum((p[0, i] - z[1, i]) ** 2) + np.sum((p[1, i] - z[0, i]) ** 2) for i in range(len(p[0]))])


def moco_v2(model, views, student, teacher):
    recipe, count = model.recipe, len(views[0])
    query_views, key_views = (views, views[::-1]) if recipe.symmetric else (views[:1], views[1:])
    queries, keys = np.zeros((2, len(query_views), count, recipe.output_width))
    for group, neighbours in enumerate(np.split(np.arange(count), recipe.norm_groups)):
        dealt = np.arange(group, count, recipe.norm_groups)
        queries[:, neighbours] = embed([view[neighbours] for view in query_views], student, "projector")
        keys[:, dealt] = embed([view[dealt] for view in key_views], teacher, "projector")
    queue = model.queue.rows.numpy()
    pairs = zip(np.concatenate(queries), np.concatenate(keys), strict=True)
    return np.mean([contrast(query, key, queue, recipe.temperature) for query, key in pairs])


LOSSES = {"simclr": simclr, "simclr_v2": simclr, "byol": byol, "moco": moco_v2, "moco_v2": moco_v2}


def siamese(model, z, labels):
    recipe = model.recipe

    def loss(a, b):
        distance = np.linalg.norm(z[a] - z[b])
        hinge = max(0, recipe.margin - distance) ** (2 if recipe.squared_hinge else 1)
        return (distance**2 if labels[a] == labels[b] else hinge) / 2

    if recipe.pairs_per_image:
        return np.mean([loss(a, a + 1) for a in range(0, len(z), 2)])
    pairs = [(a, b) for a in range(len(z)) for b in range(a)]
    pulled = [loss(a, b) for a, b in pairs if labels[a] == labels[b]]
    pushed = [loss(a, b) for a, b in pairs if labels[a] != labels[b] and loss(a, b) > 0]
    return (np.mean(pulled) + np.mean(pushed)) / 2


def triplet(model, z, labels):
    recipe, gaps = model.recipe, []
    for a in range(len(z)):
        distance = np.linalg.norm(z - z[a], axis=1) ** (2 if recipe.squared_distance else 1)
        positives = [distance[b] for b in range(len(z)) if b != a and labels[b] == labels[a]]
        negatives = distance[labels != labels[a]]
        if recipe.triplets_per_image:
            gaps += [distance[a + 1] - distance[a + 2]] if a % 3 == 0 else []
        elif recipe.mining == "hard":
            gaps += [max(positives) - min(negatives)] if positives else []
        elif recipe.mining == "semi_hard":
            gaps += [p - min((n for n in negatives if n > p), default=max(negatives)) for p in positives]
        else:
            gaps += [p - n for p in positives for n in negatives]
    return np.mean([np.log1p(np.exp(gap)) if recipe.soft_margin else max(0, gap + recipe.margin) for gap in gaps])


def supcon(model, z, labels):
    losses = []
    for a in range(len(z)):
        others = [b for b in range(len(z)) if b != a]
        terms = [
            contrast(z[a], z[p], [z[b] for b in others if b != p], model.recipe.temperature)
            for p in others
            if labels[p] == labels[a]
        ]
        losses += [np.mean(terms)] if terms else []
    return np.mean(losses)


def arcface(model, z, labels):
    centres, margin, losses = model.centres.numpy(), model.recipe.margin, []
    for row, label in zip(z, labels, strict=True):
        cosines = centres @ row / np.linalg.norm(centres, axis=1)
        angle = np.arccos(cosines[label]) + margin
        cosines[label] = np.cos(angle) if angle < np.pi else cosines[label] - margin * np.sin(margin)
        scores = np.exp(cosines / model.recipe.temperature)
        losses.append(-np.log(scores[label] / scores.sum()))
    return np.mean(losses)


LABELLED_LOSSES = {"siamese": siamese, "triplet": triplet, "supcon": supcon, "arcface": arcface}
