"""Methods that use labels to draw the images of a class together."""
