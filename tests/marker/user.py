"""A user's tests. test_marker.py runs them, and says which must fail."""

import functools
import sys
import threading
import types
import unittest

import numpy as np
import pytest

import ullage

KEPT, RUNS = [], []
limit = pytest.mark.ullage


def mib(count):
    return np.ones(count << 20, "uint8")


@pytest.fixture(autouse=True)
def count_runs(request):
    RUNS.append(request.node.name)


@pytest.fixture
def box():
    return [mib(16)]


@pytest.fixture(scope="module")
def shared():
    RUNS.append("shared")
    return mib(16)


def test_unmarked_is_not_on_ullage():
    assert mib(1).size and ullage.memory_stats("host")["allocation.all.allocated"] == 0


@limit(peak="4 MiB")
@pytest.mark.parametrize("size", [4, 5])
def test_peak(size, box):
    np.empty(size << 20, "uint8")


@limit(peak=3 << 20)
def test_peak_lines():
    mib(3)
    first = [np.empty(1 << 20, "uint8") for _ in range(2)]  # first
    second = np.empty(4 << 20, "uint8")  # second
    del first, second
    ullage.reset_peak_memory_stats("host")


@limit(peak="1m")
def test_peak_in_a_thread():
    thread = threading.Thread(target=mib, args=[2])
    thread.start()
    thread.join()


@limit(peak="1m", leak=0)
def test_own_failure():
    KEPT.append(held := mib(8))
    KEPT.clear()
    assert not held.size, "mine"


@limit(leak=0)
def test_leak():
    KEPT.append(mib(2))  # leak


@limit(leak="2MiB")
@pytest.mark.parametrize("size", [2, 3])
def test_allowance(size):
    KEPT.append(mib(size))


@limit(leak=0)
def test_fixtures_and_cycles(box, shared, tmp_path, monkeypatch):
    (tmp_path / "once").mkdir()
    box.append(mib(1))
    cycle = [mib(1)]
    cycle.append(cycle)


@limit(leak=0)
def test_cache(tmp_path, shared, cached=functools.cache(mib)):  # noqa: B008
    (tmp_path / "once").mkdir()
    cached(2)


@limit(leak=0)
def test_cannot_repeat():
    KEPT.append(mib(1))
    assert RUNS.count("test_cannot_repeat") == 1


@limit(leak=0)
def test_skips_its_second_run():
    KEPT.append(mib(1))
    if RUNS.count("test_skips_its_second_run") > 1:
        pytest.skip("done before")


@limit(leak=0)
@pytest.mark.xfail(strict=True)
def test_known_leak():
    KEPT.append(mib(1))


@limit(leak=0)
@pytest.mark.skip
def test_skipped():
    pass


@limit(peak="1MiB", leak=0)
class TestClass:
    @limit(peak="2MiB")
    def test_own_budget_and_attribute(self):
        self.array = np.empty(2 << 20, "uint8")

    def test_second_run_starts_afresh(self, request):
        assert not vars(self) and not request.node.user_properties
        request.node.user_properties.append(("seen", True))
        self.seen = True
        if RUNS.count(request.node.name) == 1:
            KEPT.append(np.empty(4096))

    @limit(peak=None)
    def test_inherited_leak(self):
        KEPT.append(mib(2))


class Case(unittest.TestCase):
    @limit(leak=0)
    def test_unittest_leak(self):
        KEPT.append(mib(1))

    @limit(leak=0)
    def test_unittest_failure(self):
        KEPT.append(mib(1))
        self.fail("mine")


@limit(peak="1MiB")
def test_new_device():
    ullage.empty(2 << 20, "uint8", "cuda:1")


@limit(peak="1MiB", leak=0, device="cuda")
@pytest.mark.parametrize("device", ["host", "cuda:1"])
def test_named_device(device):
    KEPT.append(ullage.empty(1 << 20, "uint8", device))


@pytest.mark.parametrize(
    "case",
    [
        pytest.param("bare", marks=limit),
        pytest.param("positional", marks=limit("1GiB")),
        pytest.param("unknown", marks=limit(peek=1)),
        pytest.param("size", marks=limit(peak="much")),
        pytest.param("truth", marks=limit(leak=False)),
        pytest.param("device", marks=limit(leak=0, device="tpu")),
    ],
)
def test_bad(case):
    pass


@limit(leak=0, device="tpu")
def test_skips_without_its_device():
    pytest.skip("no TPU")


@pytest.fixture
def late(request):
    request.applymarker(limit(peak=0))


def test_late_marker(late):
    pass


@limit(peak="h100")
def test_unseen_framework(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", types.ModuleType("jax"))


def test_runs():
    twice = {name for name in RUNS if RUNS.count(name) > 1}
    assert not twice & {"shared", "test_fixtures_and_cycles", "test_own_failure", "test_peak[5]"}
    assert "test_own_budget_and_attribute" not in twice
    assert {"test_cache", "test_leak", "test_second_run_starts_afresh"} <= twice
    assert not ullage._core.history(ullage.devices()[-1]._allocator())


@pytest.fixture(scope="module")
def breaks():
    yield
    raise OSError("in the module's teardown")


@limit(leak=0)
def test_last(breaks):
    pass
