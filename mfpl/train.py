"""Learn a correction to a cheap scheme LF, u_next = LF(u) + dt * CNN(u).

examples:
  python -m mfpl.train equation=advection m=80
  python -m mfpl.train equation=heat m=40 fidelity=precise cnn.kernel=3 seed=1
  python -m mfpl.train -m equation=heat,advection m=40,80     a sweep
  python -m mfpl.train -cn paper                              also: architectures, networks, precise
  python -m mfpl.train -cd mine equation=fisher m=31          mine/equation/fisher.yaml
  python -m mfpl.train equation=burgers data=file data.path=A.mat data.coarsen=4

settings:
  equation    heat, advection, lswe, burgers, kdv, ks,
              advection_diffusion_2d, shallow_water_2d, burgers_2d, advection_diffusion_3d,
              rough_wave, rough_heat, euler, euler_2d, shallow_water,
              beach, bbm, kolmogorov, survey, ultrasound, elastic, aquifer
  m           interior nodes per axis
  tolerance   in place of m: the error to meet, with the fastest scheme
  fidelity    best, paper, precise, exact
  cnn         paper, flux, local, limiter, resnet, unet, fno;
              cnn.layers, .kernel, .channels, .activation, .history, .module, .arguments
  training    fast, paper, adam
  optimizer, scheduler, loss    for training=adam, as in optimizer=adamw scheduler=cosine loss=mae
  data        generated, file
  trainer, callbacks    Lightning's own, as in trainer=gpu callbacks=early_stopping
  wandb.mode  offline, online, disabled
  hydra.run.dir=DIR, hydra.sweep.dir=DIR    where results go; run again there to resume

`--cfg job` prints every setting, and `--hydra-help` Hydra's own flags.
"""

import sys

from mfpl.cli.command import exit_on_errors


@exit_on_errors()
def main() -> None:
    """Print the help text, or launch the run or sweep that the command line specifies."""
    if {"-h", "--help"} & set(sys.argv):
        print(
            f"usage: python -m mfpl.train [-m] [-cn SWEEP] [-cd DIR] [key=value ...]\n\n{__doc__}"
        )
        return
    from mfpl.cli.launch import launch_hydra

    launch_hydra()


if __name__ == "__main__":
    main()
