"""The kinds of problem. Each package holds its model, fit, certificate and baselines."""
