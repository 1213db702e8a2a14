"""Task-independent tensor operations: neighbour search, scatter, the MLP kernel and random numbers."""
