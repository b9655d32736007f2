"""Training plans, and the Lightning loop that runs them. No other package imports Lightning."""
