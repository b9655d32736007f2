"""Trajectories in memory: their initial states, resampling, errors and cache."""
