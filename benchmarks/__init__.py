"""Measurements that the docs quote. They take minutes, and are not tests."""
