"""Methods that work out how an image was turned or cut up."""
