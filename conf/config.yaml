# Every setting and its type is in mfpl/settings.py.
defaults:
  - schema
  - equation: advection
  - fidelity: auto
  - cnn: auto
  - training: fast
  - optimizer: auto
  - scheduler: auto
  - loss: auto
  - data: generated
  - trainer: default
  - callbacks: none
  - override hydra/launcher: joblib
  - override hydra/hydra_logging: none
  - _self_

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d/%H-%M-%S}-${launch_token:}
  sweep:
    dir: outputs/${now:%Y-%m-%d/%H-%M-%S}-${launch_token:}
    subdir: ${job_folder:}
  job:
    name: train
  job_logging:
    root: {handlers: [file], level: WARNING}
    loggers: {mfpl: {level: DEBUG}}
  callbacks:
    launch: {_target_: mfpl.cli.launch.LaunchCallback}
