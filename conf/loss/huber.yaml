name: huber
_target_: torch.nn.HuberLoss
delta: 1.0
