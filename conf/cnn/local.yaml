# Linear, with its own weights at each node: for diffusion and waves whose coefficients vary.
name: local
form: local
layers: 1
kernel: 5
channels: 1
activation: none
