"""What `tight` holds when gradients wait for another stream until the next step's end."""

import pytest

from bench import measure, workloads
from helpers import BUILD


def waste_of(**shape):
    job = workloads.Training(steps=6, warmup=4, streams=3, **shape)
    script = workloads.text([f"capacity {80 * workloads.GIB}"], job)
    figures = measure.timed(measure.Programs(BUILD).allocator("tight"), script)
    assert figures["driver_calls"] == figures["ooms"] == 0
    return figures["peak_reserved"] / figures["peak_requested"] - 1


@pytest.mark.parametrize(
    "shape",
    [{"batch": 16}, {"layers": 8, "hidden": 1024}, {"layers": 16, "hidden": 1280, "batch": 4}],
)
def test_a_search_closes_the_holes_that_first_fit_leaves(shape):
    assert waste_of(**shape) < 0.01


def test_moving_into_a_layout_with_holes_takes_pages_from_its_free_slots():
    assert waste_of(layers=48, hidden=1600, batch=2, length=1024) < 0.007  # 0.8% otherwise.
