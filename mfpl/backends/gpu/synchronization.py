"""Triton functions by which the programs of one launch wait for each other.

With them a whole time loop is one launch. It must be cooperative, so that all programs run at once.
"""

import triton
import triton.language as tl


@triton.jit
def wait_for_programs(counter: tl.tensor, count: tl.tensor) -> None:
    """Return when all `count` programs that share `counter` have arrived, with their stores."""
    tl.debug_barrier()
    if count > 1:
        goal = (tl.atomic_add(counter, 1, sem="release") // count + 1) * count
        while tl.load(counter, volatile=True) < goal:
            pass
        tl.atomic_add(counter, 0, sem="acquire")  # this discards the multiprocessor's cache
        tl.debug_barrier()


@triton.jit
def share_maximum(
    value: tl.tensor, maxima: tl.tensor, index: tl.tensor, counter: tl.tensor, count: tl.tensor
) -> tl.tensor:
    """Return the largest `value` of `count` programs. This one's goes to `maxima[index]`."""
    if count > 1:
        tl.store(maxima + index, value)
        wait_for_programs(counter, count)
        value = tl.max(tl.load(maxima + tl.minimum(tl.arange(0, 256), count - 1)))
    return value
