# mfpl's flux network against a ResNet, a U-Net and an FNO, with the same data, step and training.
defaults: [config, {override equation: burgers}, {override training: adam}, {override scheduler: cosine}, _self_]

fidelity: {steps: 1}
training: {epochs: 20}

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      cnn: fno,unet,resnet,flux
      seed: 0,1,2
