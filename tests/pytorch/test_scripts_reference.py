"""Fresh scripts from the reference generator, against PyTorch's own allocator."""

import runpy

import pytest

from bench import workloads
from helpers import CONFS, SHARED, run_ops

generate = runpy.run_path(SHARED / "oracle/gen_ops.py")["script"]


@pytest.mark.parametrize("batch", range(10))
def test_a_hundred_scripts(batch):
    for seed in range(100 * batch, 100 * batch + 100):
        options = (
            f"random --seed {seed} --ops 1500 --streams {1 + seed % 5} --capacity-mib {100 + seed}"
        )
        options += " --down" * (seed % 2) + " --foreign" * (seed % 3 == 0)
        options += " --fraction 0.7" * (seed % 4 == 0)
        script = workloads.text(generate([*options.split(), "--conf", CONFS[seed % len(CONFS)]]))
        same = run_ops(script) == run_ops(script, program="run_ops_pytorch")
        assert same, script.partition("\n")[0]
