"""The CPU back end: Numba kernels, tiles, wavefronts and a compiled time loop."""
