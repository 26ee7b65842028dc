"""The benchmark keeps working, and its peers do the work that they are timed for."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tools.speed import PARTS, models, peers


@pytest.mark.parametrize("part", PARTS)
def test_each_part_runs_at_toy_size(part):
    command = [sys.executable, "-m", "tools.speed", part, "--toy"]
    report = subprocess.run(
        command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, encoding="utf-8", check=True
    )
    assert re.search(r"--- \|\n\|.*\| \d", report.stdout)


def test_the_numpy_peer_is_a_gaussian_kernel_on_a_window():
    peer, x = peers.WindowedRbf(20, 2, 3), models.signal(30, 2).astype(np.float32)
    late = np.pad(x, ((2, 0), (0, 0)))
    windows = np.hstack([late[:-2], late[1:-1], x])
    expected = np.exp(-0.5 * ((windows[:, None] - peer._centres[:-1].T) ** 2).sum(axis=2)) @ peer._weights.T
    assert_allclose(
        [*map(peer.step, x[:5]), *peer.push(x[5:20]), *map(peer.step, x[20:])], expected, atol=1e-5
    )
