# For conservation laws that can form shocks: it reads each wave's strength at `kernel` faces.
name: limiter
form: limiter
layers: 2
kernel: 5
channels: 6
activation: cubic
