"""What the commands share. Hydra appears only here and in `mfpl.train`."""
