"""Which items, in which batch, on which rank. Pure: NumPy, no I/O."""
