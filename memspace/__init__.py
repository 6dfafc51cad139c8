"""Wide loads, sub-byte types and tensor cores for Numba kernels."""
