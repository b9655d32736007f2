"""One loop writer, for compiled kernels and for exported source."""
