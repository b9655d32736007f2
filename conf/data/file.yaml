# Your own trajectories, from data.path.
name: file
