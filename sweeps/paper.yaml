# Everything behind the paper's Tables 7, 8 and 9 and its Figures 1 and 2.
defaults: [config, _self_]

m: ${sweep.sizes.${equation.name}.${sweep.size}}
sweep:
  size: coarsest
  sizes:
    heat: {coarsest: 20, coarse: 40, fine: 80, finest: 160}
    advection: {coarsest: 20, coarse: 40, fine: 80, finest: 160}
    lswe: {coarsest: 10, coarse: 20, fine: 40, finest: 80}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      sweep.size: finest,fine,coarse,coarsest
      equation: heat,advection,lswe
