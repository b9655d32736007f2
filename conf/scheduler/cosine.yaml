# Its T_max is the length of the training.
name: cosine
_target_: torch.optim.lr_scheduler.CosineAnnealingLR
