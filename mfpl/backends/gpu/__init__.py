"""The back end for NVIDIA GPUs. Only `device` may be imported where Triton is missing."""
