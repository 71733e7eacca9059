"""PyTorch on ullage's allocator beside its own. Each needs a process in which CUDA is new."""

import json
import subprocess
import sys
import unittest

import torch

HAS_GPU = torch.cuda.device_count() > 0


def train(allocator, steps):
    command = [sys.executable, "-m", "tests.gpu.training", str(steps), allocator]
    return json.loads(subprocess.check_output(command))


class Hook(unittest.TestCase):
    def test_counters_streams_graphs_compiling_and_running_out(self):
        subprocess.run([sys.executable, "-m", "tests.gpu.on_ullage"], check=True)

    def test_training_gives_the_same_losses(self):
        theirs, ours = train("native", 200), train("ullage", 200)
        print(f"\n{'allocator':10}{'median step':>14}{'mean step':>14}{'peak reserved':>16}")
        for run in theirs, ours:
            times = f"{run['median_ms']:11.2f} ms{run['mean_ms']:11.2f} ms"
            print(f"{run['allocator']:10}{times}{run['reserved'] >> 20:12} MiB")
        self.assertEqual((theirs["allocator"], ours["allocator"]), ("native", "ullage"))
        self.assertEqual(ours["losses"], theirs["losses"])
        self.assertAlmostEqual(ours["requested"], theirs["requested"], delta=1 << 20)
