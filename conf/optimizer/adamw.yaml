name: adamw
_target_: torch.optim.AdamW
weight_decay: 1.0e-2
