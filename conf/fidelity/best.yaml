# A precise teacher; mfpl chooses the step and the network, for speed at equal error.
name: best
