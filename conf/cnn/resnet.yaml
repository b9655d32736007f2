name: resnet
module: mfpl.solvers.architectures:ResNet
arguments: {channels: 16, blocks: 2}
