"""Methods that match an image's views to each other, with no negatives."""
