"""Checkpoint files that are written atomically, and that never run code when read."""

import io
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import CheckpointIO

from mfpl.errors import InputError
from mfpl.networks import CorrectionModel
from mfpl.storage import replace_atomically

VERSION = 1


class Checkpoints(CheckpointIO):
    """Lightning's checkpoint I/O, with a format version, atomic writes and weights-only loads."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        torch.save({**checkpoint, "mfpl_version": VERSION}, buffer := io.BytesIO())
        with replace_atomically(Path(path)) as temporary:
            temporary.write_bytes(buffer.getbuffer())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        try:
            checkpoint: dict[str, Any] = torch.load(path, "cpu", weights_only=True)
            version = checkpoint["mfpl_version"]
        except Exception:  # a damaged archive or pickle fails in many ways
            problem = "is damaged, or is not an mfpl checkpoint"
            raise InputError(f"{path} {problem}; delete its folder to train afresh") from None
        if version != VERSION:
            raise InputError(f"{path} has format version {version}; upgrade mfpl to resume from it")
        return checkpoint

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


def start_from(run: Path, model: CorrectionModel) -> None:
    """Load the best weights of the run directory `run` into `model`, adapted to its scales."""
    path = run / "checkpoints" / "best.ckpt"
    if not path.is_file():
        raise InputError(f"training.start_from: {run} kept no weights; there is no {path}")
    checkpoint = Checkpoints().load_checkpoint(path)
    weights = {
        k.removeprefix("model."): v
        for k, v in checkpoint["state_dict"].items()
        if k.startswith("model.")
    }
    try:
        model.load_state_dict(weights)
    except RuntimeError:
        raise InputError(
            f"training.start_from: {run} has another network, or other fields or ends"
        ) from None
    # Without scales, as in the first release, those of the current data are used.
    model.rescale_weights(checkpoint.get("scales", []))
