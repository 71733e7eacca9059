"""PyTorch's tensors on the CPU, on ullage's allocator."""

import subprocess
import sys
from pathlib import Path

from drivers import environment

SCRIPTS = Path(__file__).with_name("scripts")
CHECKS = [
    "earlier_tensors_live_on",
    "every_way_to_make_a_tensor_is_counted",
    "the_profiler_sees_memory",
    "a_limit_raises_pytorchs_error",
    "any_thread_may_free",
    "workers_load_while_a_thread_allocates",
]


def output(*command):
    env = environment(OMP_NUM_THREADS=1)
    done = subprocess.run(command, env=env, text=True, capture_output=True, timeout=500)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_tensors_limits_threads_and_workers():
    assert output(sys.executable, SCRIPTS / "cpu_tensors.py", *CHECKS).split() == CHECKS
