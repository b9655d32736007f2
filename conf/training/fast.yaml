# Stable least squares for a linear network, Levenberg-Marquardt for one with activations.
name: fast
noise: 2.0
