"""Diffusion and waves in a heterogeneous medium: a linear correction with weights per node."""
