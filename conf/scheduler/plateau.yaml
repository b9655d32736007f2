# Its patience is training.patience.
name: plateau
_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
factor: 0.5
