"""Offload with PyTorch's CUDA build. The stand-in has no values and finishes work at once, so the
order of streams is judged by the stream checker, which goes by the waits alone."""

import json
import os
import re
from pathlib import Path

import pytest

from dry_runs import dry_run
from helpers import BUILD, ROOT


@pytest.fixture(scope="module", params=[()])
def found(request):
    env = {**os.environ, "PYTHONPATH": f"{BUILD / 'python'}:{ROOT / 'tests'}"}
    options = "--gpus", 2, "--one-process", "--steps", "all", *request.param
    result = dry_run(Path(__file__).with_name("probes") / "offload.py", *options, env=env)
    assert result["warnings"] == []
    return json.loads(re.search(r"^found (.*)", result["output"], re.MULTILINE)[1])


def test_the_peak_of_each_gpu_falls_by_most_of_what_is_pinned(found):
    for plain, offloaded, pinned in zip(*found["peaks"], found["pinned"], strict=True):
        assert offloaded < plain / 4 and 0.8 * pinned < plain - offloaded <= pinned
    assert found["logged"] == sum(found["pinned"]) and found["left"] == [0, 0]


def test_every_wait_is_needed_and_together_they_are_enough(found):
    mistakes = found["mistakes"]
    assert mistakes["on the default stream"] == mistakes["on another"] == []
    assert "read_after_write" in mistakes["copies do not wait"]
    assert "write_after_read" in mistakes["fetches do not wait"]
    assert "read_after_write" in mistakes["uses do not wait"]
    assert "write_after_read" in mistakes["frees do not wait"]


def test_nothing_moves_while_a_graph_is_captured(found):
    assert found["captured"] == 0


def test_stats_of_the_current_gpu_are_gathered_over_nccl(found):
    assert found["gathered"]
