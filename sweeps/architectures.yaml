# The networks of the paper's appendix, on its three equations.
defaults: [config, _self_]

m: ${sweep.sizes.${equation.name}}
sweep:
  sizes: {heat: 40, advection: 80, lswe: 20}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      cnn.activation: tanh,none
      cnn.layers: 4,2
      cnn.kernel: 5,3
      equation: heat,advection,lswe
