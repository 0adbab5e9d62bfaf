"""Methods that label the images by their own features, and then learn those labels."""
