# One NVIDIA GPU.
accelerator: gpu
