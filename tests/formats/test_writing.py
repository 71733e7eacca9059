import pickle
import pickletools
import resource
import signal
import subprocess

import pytest

from helpers import BUILD, mixed_script, record

# What the unpickler in PyTorch's MemoryViz.js knows.
VIEWER_OPCODES = """APPEND APPENDS BINFLOAT BINGET BININT BININT1 BININT2 BINPUT BINUNICODE DICT
EMPTY_DICT EMPTY_LIST EMPTY_TUPLE FRAME LIST LONG1 LONG_BINGET LONG_BINPUT MARK MEMOIZE NEWFALSE
NEWTRUE NONE PROTO SETITEM SETITEMS SHORT_BINUNICODE STOP TUPLE TUPLE1 TUPLE2 TUPLE3"""


@pytest.mark.parametrize("policy", ["torch", "tight"])
def test_a_written_snapshot_adds_up_to_the_counters(tmp_path, policy):
    path, stats = record(tmp_path, mixed_script(3), "--policy", policy)
    data = path.read_bytes()
    assert {op.name for op, _, _ in pickletools.genops(data)} <= set(VIEWER_OPCODES.split())
    written = pickle.loads(data)
    for field, counter in [("total", "reserved"), *((n, n) for n in ("allocated", "active"))]:
        total = sum(segment[f"{field}_size"] for segment in written["segments"])
        assert total == stats[f"{counter}_bytes.all.current"]
    sign = {"alloc": 1, "free_completed": -1}
    trace = written["device_traces"][0]
    live = sum(sign.get(event["action"], 0) * event["size"] for event in trace)
    assert live == stats["requested_bytes.all.current"] > 0


def test_a_failed_write_leaves_the_older_file(tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    path = tmp_path / "job.pickle"
    path.write_text("older")
    command = [BUILD / "run_ops", "--snapshot", path, "-"]
    done = subprocess.run(
        command, input="", text=True, capture_output=True, preexec_fn=limit_file_size
    )
    assert f"cannot write {path}: File too large" in done.stderr
    assert (path.read_text(), list(tmp_path.iterdir())) == ("older", [path])


def test_a_link_is_written_through(tmp_path):
    target = tmp_path / "target"
    target.touch(0o600)
    (tmp_path / "recorded.pickle").symlink_to(target)
    path, _ = record(tmp_path, ["alloc 1 1 0"])
    assert path.is_symlink()
    assert len(pickle.loads(target.read_bytes())["segments"]) == 1
    assert target.stat().st_mode & 0o777 == 0o600
