"""A second device without a GPU: CPU tensors that carry a mark, and must not mix with others."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("meta")  # only its name is used
INDEXING = ("__getitem__", "__setitem__", "copy_")


def is_on_device(value):
    return getattr(value, "is_marked", False)


def mark_tensor(value):
    if isinstance(value, torch.Tensor):
        value.is_marked = True
    return value


class SimulatedDevice(TorchFunctionMode):
    """Raises `RuntimeError` where CUDA would: on mixed operands, and on `numpy()`."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        leaves = tree_leaves((args, kwargs))
        tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
        is_marked = any(map(is_on_device, tensors))
        attribute = function.__self__.__name__ if name == "__get__" else None
        if is_marked and attribute in ("device", "is_cpu"):
            return DEVICE if attribute == "device" else False
        if is_marked and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise RuntimeError("a tensor on the device is converted to NumPy")
        targets = [
            x for x in leaves if isinstance(x, torch.device) or (isinstance(x, str) and x == "cpu")
        ]
        if targets or name in ("cpu", "to", "new_tensor"):
            args, kwargs = tree_map(lambda x: "cpu" if x is DEVICE else x, (args, kwargs))
            result = function(*args, **kwargs)
            result = result.clone() if any(result is x for x in tensors) else result
            if targets or name == "cpu":
                is_marked = any(x is DEVICE for x in targets)
            elif name == "to":
                is_marked = is_on_device(tensors[-1])
        else:
            on_host = [x for x in tensors if x.ndim and not is_on_device(x)]
            is_allowed = name == "grad" or (
                name in INDEXING and (is_on_device(args[0]) or name == "copy_")
            )
            if is_marked and on_host and not (is_allowed or name.endswith("_as")):
                raise RuntimeError(f"{name} mixes devices")
            result = function(*args, **kwargs)
        for leaf in tree_leaves(result) if is_marked else ():
            mark_tensor(leaf)
        for leaf in result if is_marked and isinstance(result, tuple) else ():
            mark_tensor(leaf)
        return result
