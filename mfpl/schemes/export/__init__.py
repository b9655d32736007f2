"""A scheme as C, Fortran or NumPy source."""
