"""The parts that methods share: heads, batch normalisation, the momentum teacher and the queue."""
