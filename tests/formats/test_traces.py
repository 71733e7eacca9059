import json
import random

import pytest

from helpers import MIB, explain, ullage

START = 1_700_000_000_000_000


def memory(ts, mib, address=None, totals=None, kind=1, device=1, name="[memory]", tid=7):
    arguments = {"Bytes": mib * MIB, "Device Type": kind, "Device Id": device}
    if address:
        arguments["Addr"] = 0x7F00_0000_0000 + address * 1024 * MIB
    if totals:
        arguments |= {"Total Allocated": totals[0] * MIB, "Total Reserved": totals[1] * MIB}
    return {"ph": "i", "name": name, "tid": tid, "ts": START + ts, "args": arguments}


def span(ts, duration, name, cat="cpu_op", tid=7, **arguments):
    fields = {"name": name, "tid": tid, "ts": START + ts, "dur": duration, "args": arguments}
    return {"ph": "X", "cat": cat, **fields}


def trace(events, **more):
    devices = [{"id": i, "totalGlobalMem": (1000 + i) * MIB} for i in range(2)]
    return json.dumps({"deviceProperties": devices, "traceEvents": events, **more}).encode()


def holders(result):
    return {
        (h["file"], h["line"], h["function"]): h["bytes"] / MIB for h in result["moment"]["holders"]
    }


MIDRUN = [
    span(0, 100, "train.py(5): step", "python_function"),
    span(1, 50, "torch/nn/modules/linear.py(9): forward", "python_function"),
    span(2, 20, "<built-in function linear>", "python_function"),
    span(3, 10.5, "aten::linear"),
    span(0, 200, "aten::mm", tid=8),
    span(0, 200, "gemm", "kernel"),
    memory(4.25, 30, 1, (130, 200)),
    memory(5, 900, 9, (900, 0), kind=0, device=-1),
    memory(60, -10, 2, (120, 200)),
    memory(70, 100, 3, (220, 300), tid=8.0),
    memory(150, -30, 1, (190, 300)),
    memory(160, -100, 3, (90, 120)),
]


def test_the_totals_give_what_is_older_than_the_trace():
    result = explain(trace(MIDRUN))
    assert (result["device"], result["cause"], result["what_if"]) == (1, "none", [])
    assert (result["peak_requested_bytes"], result["peak_reserved_bytes"]) == (220 * MIB, 300 * MIB)
    parts = result["moment"]["parts"]
    assert (parts["cached_unknown"], parts["device_free"]) == (80 * MIB, 701 * MIB)
    assert parts["cached_idle"] is parts["cached_split"] is None
    expected = {("train.py", 5, "step"): 30, (None, None, "aten::mm"): 100, (None, None, None): 90}
    assert holders(result) == expected


def test_the_order_of_the_events_does_not_matter():
    assert explain(trace(random.Random(0).sample(MIDRUN, len(MIDRUN)))) == explain(trace(MIDRUN))


def test_a_bare_list_of_events_is_a_trace():
    assert holders(explain(json.dumps(MIDRUN).encode())) == holders(explain(trace(MIDRUN)))


def test_an_early_trace_has_sizes_and_call_stacks_only():
    callers = "/env/site-packages/torch/nn/functional.py(1): relu;a (1)/job.py(46): <module>"
    events = [span(0, 10, "aten::relu", "Operator", tid="7", **{"Call stack": callers})]
    events += [memory(1, 8), memory(20, 8), memory(21, -8), memory(22, -3), memory(23, 20)]
    result = explain(trace(events))
    assert (result["peak_requested_bytes"], result["peak_reserved_bytes"]) == (28 * MIB, 0)
    assert holders(result)["a (1)/job.py", 46, "<module>"] == 8
    assert result["moment"]["parts"]["device_free"] is None
    assert "older than the trace" in " ".join(result["notes"])


@pytest.mark.parametrize(
    ("held", "asked", "kind", "cause", "words"),
    [
        (8, 100, 0, "unknown", "how much memory there was"),
        (8, 100, 1, "unknown", "Another process or a limit"),
        (8, 2000, 1, "large_allocation", "more than all of the device's 1001.00 MiB"),
        (100, 900, 1, "large_allocation", "90% of the device's"),
    ],
)
def test_a_failure_is_explained_only_on_a_device_that_is_filled(held, asked, kind, cause, words):
    shared = {"totals": (held, held), "kind": kind}
    events = [memory(1, held, 1, **shared), memory(2, asked, name="[OutOfMemory]", **shared)]
    result = explain(trace(events))
    assert result["cause"] == cause and words in " ".join([result["verdict"], *result["notes"]])


def test_the_autograd_thread_is_known_after_its_ranges_stop():
    events = [span(0, 9, "aten::mm"), memory(1, 1, 1), memory(2, -1, 1)]
    events += [span(10, 5, "autograd::engine::evaluate_function: MmBackward0", tid=8)]
    events += [memory(20 + i, 1, 2 + i, tid=8) for i in range(40)]
    events += [memory(70 + i, -1, 2 + i, tid=8) for i in range(40)]
    assert explain(trace(events))["moment"]["roles"]["activations"] == 0


@pytest.mark.parametrize("step", ["ProfilerStep#1", "Optimizer.step#SGD.step"])
def test_a_leak_is_followed_through_the_steps_to_its_failure(step):
    events = []
    for i in range(9):
        events += [span(100 * i, 90, step, "user_annotation")] if "#1" in step else []
        events += [span(100 * i + 80, 10, step, "user_annotation")] if "SGD" in step else []
        events += [span(100 * i + 1, 5, "job.py(8): log", "python_function")]
        events += [memory(100 * i + 2, 100, i + 1, (100 * i + 100, 100 * i + 100))]
    events.append(memory(902, 100, totals=(900, 900), name="[OutOfMemory]"))
    result = explain(trace(events))
    assert (result["cause"], result["failed"], result["step_count"]) == ("leak", True, 9)
    assert (result["findings"][0]["file"], result["findings"][0]["line"]) == ("job.py", 8)


def test_a_trace_states_its_rank(tmp_path):
    for name, rank in [("a", 5), ("b", 2)]:
        (tmp_path / name).write_bytes(trace(MIDRUN, distributedInfo={"rank": rank}))
    assert [(r["rank"], r["file"][-1]) for r in explain(tmp_path)["ranks"]] == [(2, "b"), (5, "a")]


@pytest.mark.parametrize(
    ("cause", "data"),
    {
        "profile_memory=True": trace(MIDRUN[:4]),
        "is truncated": trace(MIDRUN)[:-9],
        "no time in 'ts'": trace([{**MIDRUN[6], "ts": "soon"}]),
        "no number in 'Bytes'": trace([{**MIDRUN[6], "args": {}}]),
        "over the limit of 16 TiB": trace([memory(0, 2**40)]),
    }.items(),
    ids=range(5),
)
def test_a_bad_trace_is_named(cause, data):
    done = ullage("explain", "-", stdin=data)
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr
