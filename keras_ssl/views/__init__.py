"""Random views of a batch of images, computed inside the training step."""
