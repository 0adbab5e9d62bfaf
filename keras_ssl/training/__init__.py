"""The training step and the `fit` around it."""
