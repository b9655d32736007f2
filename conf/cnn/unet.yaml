name: unet
module: mfpl.solvers.architectures:UNet
arguments: {channels: 8, levels: 2}
