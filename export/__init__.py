"""Turns an encoder into files for servers and devices, and checks each against Keras."""
