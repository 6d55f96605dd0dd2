"""Infrastructure for every other package: options, files, signals, processes and Numba kernels."""
