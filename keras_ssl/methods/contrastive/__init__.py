"""Methods that tell an image's views from those of other images."""
