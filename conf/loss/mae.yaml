name: mae
_target_: torch.nn.L1Loss
