name: mse
_target_: torch.nn.MSELoss
