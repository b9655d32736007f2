name: fno
module: mfpl.solvers.architectures:FNO
arguments: {channels: 12, blocks: 3, modes: 12}
