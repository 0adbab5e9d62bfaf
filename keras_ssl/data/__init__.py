"""From a folder, a manifest or a named data set to an index of samples, and from that to uint8 arrays."""
