# Any Lightning callback goes here, as in +callbacks.rate._target_=lightning.pytorch.callbacks.Timer.
{}
