import subprocess

import pytest

from helpers import BUILD, run_ops


def test_placements_and_counters_are_printed():
    script = "capacity 4194304\nalloc 7 1000 0  # a comment\nalloc 8 0 0\nalloc 9 9999999 0\n"
    assert run_ops(script + "stats num_ooms\nsegments\nmeminfo\nconf nonsense").splitlines() == [
        "alloc 7 seg 0 off 0 size 1024",
        "alloc 8 null",
        "alloc 9 OOM",
        "stats",
        "  num_ooms 1",
        "segments",
        "  seg 0 off 0 size 2097152 stream 0 small fixed A1024 F2096128",
        "meminfo free 2097152 total 4194304",
        "conf error",
    ]


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_byte_order_mark_and_other_line_ends_change_nothing(line_end):
    script = "conf roundup_power2_divisions:2\nalloc 1 5000000 0\nstats allocated_bytes.all\n"
    assert run_ops("\ufeff" + script.replace("\n", line_end)) == run_ops(script)


@pytest.mark.parametrize(
    "line",
    ["free 2", "alloc 1 1 0", "alloc 2 -1 0", "alloc 2 1 32", "alloc 2", "free 1 1", "capacity 9"],
)
def test_a_malformed_script_names_its_line_and_runs_nothing(line):
    script = f"alloc 1 1 0\n{line}\n"
    done = subprocess.run([BUILD / "run_ops", "-"], input=script, text=True, capture_output=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "line 2: " in done.stderr
