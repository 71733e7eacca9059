"""Real PyTorch under `ullage run`."""

import sys
from pathlib import Path

from helpers import MIB, explain
from recordings import files_in, summary

JOB = Path(__file__).with_name("job.py")
LEAK = next(n for n, line in enumerate(JOB.read_text().splitlines(), 1) if "# The leak" in line)
WEIGHTS = 4 * (2 * 256 * 1024 + 1024 + 256)


def test_the_rank_that_leaks_is_named_with_its_line(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "4"]
    local = [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    result = summary(
        tmp_path,
        [*torchrun, *local, JOB, "8", "2"],
        "--record",
        "job",
        env={"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert result["exit_status"] == 0
    assert [(each["rank"], each["complete"]) for each in result["processes"]] == [
        (rank, True) for rank in range(4)
    ]
    assert files_in(tmp_path) == [f"job/rank{rank}.ullage" for rank in range(4)]

    found = explain(tmp_path / "job")
    assert (found["differs"]["rank"], found["cause"], len(found["steps"])) == (2, "leak", 8)
    assert (found["findings"][0]["file"], found["findings"][0]["line"]) == (str(JOB), LEAK)
    assert [rank["cause"] for rank in found["ranks"]] == ["none", "none", "leak", "none"]
    roles = found["ranks"][0]["roles"]
    assert roles["parameters"] >= WEIGHTS and 0 <= roles["optimizer_state"] - 2 * WEIGHTS < 1024


def test_ranks_that_the_script_starts_are_found_and_running_out_is_explained(tmp_path):
    (tmp_path / "job.py").write_text(
        """
import torch, torch.distributed as dist, torch.multiprocessing as mp
def train(rank):
    dist.init_process_group("gloo", "file://store", rank=rank, world_size=2)
    weights = torch.ones(1 << 20)
    dist.barrier()
    if rank:
        torch.ones(100 << 20)
mp.start_processes(train, nprocs=2, start_method="fork")
""".replace("file://store", f"file://{tmp_path}/store")
    )
    result = summary(
        tmp_path, [sys.executable, "job.py"], "--limit", "64M", env={"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert result["exit_status"] == 1
    failed = [each["rank"] for each in result["processes"] if each["out_of_memory"]]
    found = result["explanation"]
    assert (failed, found["cause"], found["findings"][0]["line"]) == ([1], "large_allocation", 8)
    assert explain(tmp_path / result["history"])["findings"][0]["bytes"] == 400 * MIB
