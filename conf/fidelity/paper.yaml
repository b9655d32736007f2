# The teacher in the equation file's `schemes`.
name: paper
