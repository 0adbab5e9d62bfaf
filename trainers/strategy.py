"""Chooses the devices to train on."""

import tensorflow as tf

from keras_ssl.errors import InputError


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def create_strategy(name: str, replicas: int | None) -> tuple[str, tf.distribute.Strategy]:
    """The resolved name and the strategy. Logical CPUs can only be made before TensorFlow runs anything."""
    gpus = len(tf.config.get_visible_devices("GPU"))
    if name == "single" and (replicas or 1) > 1:
        raise InputError(f"--strategy=single has one replica, not {replicas}. Use --strategy=mirrored.")
    replicas = replicas or max(gpus, 1)
    if name == "single" or (name == "auto" and replicas == 1):
        return "single", tf.distribute.get_strategy()
    if 0 < gpus < replicas:
        raise InputError(f"{replicas} replicas need as many GPUs, and there are {gpus}. Use --replicas={gpus}.")
    if not gpus:
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * replicas)
    return "mirrored", tf.distribute.MirroredStrategy([f"{'GPU' if gpus else 'CPU'}:{n}" for n in range(replicas)])
