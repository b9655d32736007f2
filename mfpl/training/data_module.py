"""The data module: batches of windows, in an order that a resumed run repeats."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil

import lightning
import numpy as np

from mfpl.ir import Array
from mfpl.networks import Batch
from mfpl.training.windows import Windows

VALIDATION_NODES = 2**13  # for the one-step loss; the rollout takes every trajectory


@dataclass(frozen=True)
class Epochs:
    """A loader of `count` batches of `size` windows, at the indices that `order` returns.

    `order` is called once per epoch, so that a resumed run sees the same batches.
    """

    windows: Windows
    order: Callable[[], Array]
    size: int
    count: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Batch]:
        order = self.order()
        for k in range(self.count):
            yield self.windows.get_batch(order[k * self.size : (k + 1) * self.size])


class WindowData(lightning.LightningDataModule):
    """A data module that yields `batches` batches per epoch, or all windows once if None.

    `size` is the batch size. Without a `seed`, the windows are in time-major order.
    """

    def __init__(
        self, train: Windows, validation: Windows, size: int, batches: int | None, seed: int | None
    ) -> None:
        super().__init__()
        self.train, self.validation, self.seed = train, validation, seed
        self.size, self.batches = min(size, len(train)), batches

    def train_dataloader(self) -> Epochs:
        trainer, total = self.trainer, len(self.train)
        assert trainer is not None
        count = self.batches or ceil(total / self.size / trainer.world_size)

        def get_order() -> Array:
            if self.seed is None:
                return np.arange(total)
            rng = np.random.default_rng([self.seed, trainer.current_epoch])
            needed = count * self.size * trainer.world_size
            rounds = [rng.permutation(total) for _ in range(ceil(needed / total))]
            return np.concatenate(rounds)[trainer.global_rank :: trainer.world_size]

        return Epochs(self.train, get_order, self.size, count)

    def val_dataloader(self) -> Epochs:
        size = max(VALIDATION_NODES // self.validation.data.grid.size, 2)
        return Epochs(self.validation, self.validation.shuffle_indices, size, 1)
