"""Methods that restore what was taken from an image."""
