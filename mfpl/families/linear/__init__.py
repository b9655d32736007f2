"""Linear stencils, fitted by least squares under stability constraints."""
