"""The optimisers and schedules that recipes name and Keras does not have."""
