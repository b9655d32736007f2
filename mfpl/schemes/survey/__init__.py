"""Schemes for point sources and receivers in a medium: M u_tt + C u_t + K u = f, or diffusion."""
