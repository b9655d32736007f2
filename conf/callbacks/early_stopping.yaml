stop:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: validation/error
  patience: 3
