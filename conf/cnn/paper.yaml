name: paper
form: node
layers: 2
kernel: 5
channels: 5
activation: none
