"""The CPU's sparse recurrence against plain matrix products."""

import numpy as np
import pytest
from scipy.sparse import csr_array, diags_array, random_array

from mfpl.backends.backend import CpuBackend
from mfpl.backends.cpu import recurrence
from mfpl.backends.recurrence import Injection


@pytest.mark.parametrize(("threads", "stride"), [(1, 1), (1, 7), (2, 7), (3, 1), (5, 14)])
@pytest.mark.parametrize("shot_count", [3, 8])
def test_wavefronts_and_threads_change_nothing(threads, stride, shot_count, monkeypatch):
    monkeypatch.setattr(recurrence, "WORK_PER_THREAD", 1)
    rng, size = np.random.default_rng(0), 5003
    current, previous = (
        csr_array(
            diags_array([rng.uniform(-0.25, 0.25, size - abs(k)) for k in offsets], offsets=offsets)
        )
        for offsets in ([-24, -23, *range(-5, 6), 23], [-17, 0, 2])
    )
    nodes, lanes, channels = (
        rng.integers(n, size=900, dtype=np.int32) for n in (size, shot_count, 2)
    )
    sources = Injection(
        np.sort(nodes), lanes, channels, rng.normal(size=900), rng.normal(size=(10, 2))
    )
    receivers = random_array((4, size), density=0.5, format="csr", rng=rng)
    runner = CpuBackend().build_recurrence(current, previous)
    actual = runner.record_steps(
        runner.allocate_state(shot_count), range(0, 14, stride), sources, receivers, threads
    )
    old, now, expected = np.zeros((size, shot_count)), np.zeros((size, shot_count)), []
    for n in range(14):
        old, now = now, current @ now + previous @ old
        if n < 10:
            np.add.at(
                now, (sources.nodes, lanes), sources.weights * sources.amplitudes[n, channels]
            )
        expected.append(receivers @ now)
    np.testing.assert_allclose(actual[..., :shot_count], expected[stride - 1 :: stride], atol=1e-12)
