"""The wave propagation scheme for hyperbolic conservation laws."""
