# Algorithm 1 on shuffled mini-batches.
name: adam
epochs: 60
batch_size: 32
learning_rate: 1.0e-2
patience: 2
tol: .inf
