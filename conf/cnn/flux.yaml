name: flux
form: flux
layers: 3
kernel: null  # 7, or 9 for third and fourth derivatives
channels: 12
activation: cubic
