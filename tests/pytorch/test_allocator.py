"""The torch policy against PyTorch's own allocator, from its wheel."""

import subprocess
import sys

import pytest

from bench import workloads
from helpers import BUILD, ROOT, mixed_script, run_ops


def assert_same_output(lines):
    script = workloads.text(lines)
    assert run_ops(script).splitlines() == run_ops(script, program="run_ops_pytorch").splitlines()


@pytest.mark.parametrize("seed", range(280))
def test_every_placement_and_counter_is_pytorchs(seed):
    assert_same_output(mixed_script(seed))


@pytest.mark.parametrize("seed", [seed for seed in range(70) if seed % 7 not in (2, 3)])
def test_settings_may_change_while_it_runs(seed):
    """Not max_split_size_mb: there PyTorch has the two defects of docs/policies.md."""
    switching = ["expandable_segments:True", "expandable_segments:False", "nonsense:1"]
    switching += ["roundup_power2_divisions:2", "garbage_collection_threshold:0.3"]
    assert_same_output(mixed_script(seed, 3000, switching))


@pytest.mark.parametrize("conf", ["", "expandable_segments:True", "max_split_size_mb:64"])
def test_training_near_the_devices_end(conf):
    job = workloads.Training(steps=8, vary=50, streams=3)
    assert_same_output([f"capacity {3600 * workloads.MIB}", f"conf {conf}", *job, "stats"])


def test_the_waste_benchmark_runs_and_tight_holds_less():
    command = [sys.executable, "-m", "bench", "--build", BUILD, "--histories", "examples", "waste"]
    table = subprocess.check_output(command, cwd=ROOT, text=True)
    rows = {cells[0]: cells for cells in (row[2:].split(" | ") for row in table.splitlines())}
    for job in ("train", "oom-fragmentation"):
        default, expandable, tight = (float(cell.split("%")[0]) for cell in rows[job][3:6])
        assert tight < min(default, expandable, 1)
