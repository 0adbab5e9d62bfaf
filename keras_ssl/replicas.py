"""The collectives. All are differentiable, and all are the identity on one replica."""

import tensorflow as tf

from keras_ssl.typing import Tensor


def count() -> int:
    return tf.distribute.get_strategy().num_replicas_in_sync


def mean(value: Tensor) -> Tensor:
    """The mean of `value` over the replicas."""
    return value if count() == 1 else tf.distribute.get_replica_context().all_reduce("SUM", value) / count()


def gather(rows: Tensor) -> Tensor:
    """Every replica's rows, in the order of the global batch.

    Each replica fills its own slot and the slots are summed. Unlike `all_gather`, that works under every strategy.
    """
    if count() == 1:
        return rows
    slot = tf.reshape(tf.one_hot(_index(), count(), dtype=rows.dtype), [-1] + [1] * rows.shape.rank)
    slots = tf.distribute.get_replica_context().all_reduce("SUM", slot * rows[None])
    return tf.concat(tf.unstack(slots, count()), axis=0)


def own_rows(rows: Tensor) -> Tensor:
    """This replica's part of a global batch: the inverse of `gather`."""
    if count() == 1:
        return rows
    share = rows.shape[0] // count()
    return tf.gather(rows, _index() * share + tf.range(share))


def _index() -> Tensor:
    return tf.distribute.get_replica_context().replica_id_in_sync_group
