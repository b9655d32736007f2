# Algorithm 1: one Adam update per pair of snapshots, all samples at one time before the next.
name: paper
epochs: 20
batch_size: 1
learning_rate: 1.0e-3
patience: 1
tol: .inf
