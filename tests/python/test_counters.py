import pickle
import random
import threading

import pytest

import ullage
from helpers import MIB, replay


def block(size, device):
    return ullage.empty(size, "uint8", device)


def test_the_peak_is_the_highest_sample_in_every_form_of_the_argument(device):
    module, rng = getattr(ullage, device.kind), random.Random(5)
    for form in (device.index, f"{device.kind}:{device.index}", device, None):
        with ullage.device(device):
            module.reset_max_memory_allocated(form)
            kept, samples = [], []
            for _ in range(100):
                kept.append(module.empty([rng.randint(0, 300), rng.randint(1, 300)]))
                samples.append(module.memory_allocated(form))
                assert samples[-1] == sum(-(-each.nbytes // 512) * 512 for each in kept)
                assert (
                    samples[-1] <= module.memory_reserved(form) <= module.max_memory_reserved(form)
                )
                kept = [each for each in kept if rng.random() < 0.8]
            assert module.max_memory_allocated(form) == max(samples)
            kept.clear()


def test_a_reset_sets_that_one_peak_to_the_current_value(device):
    kept = block(2 * MIB, device)
    block(64 * MIB, device)
    ullage.empty_cache()
    reserved, peak = ullage.memory_reserved(device), ullage.max_memory_reserved(device)
    assert kept.nbytes <= reserved < peak
    ullage.reset_max_memory_allocated(device)
    assert (ullage.max_memory_allocated(device), ullage.max_memory_reserved(device)) == (
        2 * MIB,
        peak,
    )
    block(512, device)
    ullage.empty_cache(device)
    ullage.reset_max_memory_reserved(device)
    assert ullage.max_memory_reserved(device) == reserved
    assert ullage.max_memory_allocated(device) == 2 * MIB + 512


def test_freed_memory_stays_reserved_until_the_cache_is_emptied(device):
    module = getattr(ullage, device.kind)
    block(8 * MIB, device)
    assert module.memory_allocated(device.index) == 0
    assert module.memory_total(device.index) >= module.memory_used(device.index)
    assert module.memory_used(device.index) >= module.memory_reserved(device.index) >= 8 * MIB
    assert module.empty_cache() is None
    assert module.memory_reserved(device.index) == 0
    assert (
        module.memory_total(device.index) == device.total_memory == ullage.mem_get_info(device)[1]
    )


@pytest.mark.parametrize(
    ("name", "driver"), [("cuda:1", "cuda"), ("xpu:1", "kunlun"), ("xpu:3", "level-zero")]
)
def test_used_memory_is_the_drivers_view(standins, name, driver):
    standins[driver].standin_set_foreign(1, 100 * MIB)
    kept = block(6 * MIB, name)
    assert ullage.memory_used(name) == standins[driver].standin_used(1) >= 100 * MIB + kept.nbytes
    assert ullage.memory_used(name.replace("1", "0").replace("3", "2")) == 0
    with pytest.raises(ullage.OutOfMemoryError, match=rf"{name} has .* free of 512.00 MiB"):
        [block(110 * MIB, name) for _ in range(4)]
    standins[driver].standin_set_foreign(1, 0)


def test_counters_stay_right_when_a_thread_frees_and_exits(device):
    arrays = []

    def on_a_thread(function):
        thread = threading.Thread(target=function)
        thread.start()
        thread.join()

    def allocate():
        ullage.set_stream(ullage.Stream(device))
        arrays.extend(ullage.empty(256) for _ in range(10))

    on_a_thread(allocate)
    assert ullage.memory_allocated(device) == 10 * 1024
    on_a_thread(arrays.clear)
    assert (ullage.memory_allocated(device), ullage.max_memory_allocated(device)) == (0, 10 * 1024)
    ullage.empty_cache()
    assert ullage.memory_reserved(device) == 0


def test_stats_summary_and_snapshot_agree(device):
    kept = [block(size, device) for size in (100, 3 * MIB, 700)]
    del kept[0]
    stats, segments = ullage.memory_stats(device), ullage.memory_snapshot(device)
    assert segments == ullage.memory_snapshot() == getattr(ullage, device.kind).memory_snapshot()
    assert stats["allocation.all.freed"] == 1
    for key, field in [
        ("reserved", "total"),
        ("allocated", "allocated"),
        ("requested", "requested"),
    ]:
        assert stats[f"{key}_bytes.all.current"] == sum(s[f"{field}_size"] for s in segments)
    live = [b["address"] for s in segments for b in s["blocks"] if b["state"] == "active_allocated"]
    assert sorted(live) == sorted(each.data_ptr() for each in kept)
    assert "small pool" in ullage.memory_summary(device)
    short = ullage.memory_summary(device, abbreviated=True)
    assert f"of {device}" in short and "3.00 MiB" in short and "pool" not in short


def test_running_out_raises_and_loses_nothing(device):
    kept = ullage.from_numpy([1, 2, 3], device)
    ullage.set_per_process_memory_fraction(64 * MIB / device.total_memory, device)
    with pytest.raises(
        ullage.OutOfMemoryError, match=r"asked for 100.00 MiB .* limit of 64.00 MiB"
    ):
        block(100 * MIB, device)
    with pytest.raises(RuntimeError, match="out of memory"):
        ullage.empty((2**40, 2**40), device=device)
    assert ullage.memory_stats(device)["num_ooms"] == 1
    assert block(30 * MIB, device).nbytes and kept.numpy().tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="from 0 to 1"):
        ullage.set_per_process_memory_fraction(1.5, device)


def test_regions_nest_and_no_reset_disturbs_them(device):
    before = block(MIB, device)
    with ullage.track(device) as outer:
        block(16 * MIB, device)
        with ullage.track(device) as inner:
            block(4 * MIB, device)
            assert ullage.max_memory_allocated(device) == 17 * MIB
            ullage.reset_max_memory_allocated(device)
            ullage.reset_peak_memory_stats(device)
            left = block(2 * MIB, device)
            assert inner.peak_allocated == 5 * MIB
    block(32 * MIB, device)
    assert (outer.peak_allocated, inner.peak_allocated) == (17 * MIB, 5 * MIB)
    assert (inner.peak_increase, inner.net_increase) == (5 * MIB - before.nbytes, left.nbytes)
    assert 17 * MIB <= outer.peak_reserved <= ullage.max_memory_reserved(device)
    assert str(5 * MIB) in repr(inner)


def test_a_region_is_open_once_at_a_time():
    region = ullage.track("host")
    with pytest.raises(RuntimeError, match="has not begun"):
        _ = region.peak_allocated
    with region, pytest.raises(RuntimeError, match="open already"), region:
        pass


def test_a_dumped_history_replays(device, tmp_path):
    ullage.record_memory_history(device=device)
    kept = block(5 * MIB, device)
    block(3 * MIB, device)
    ullage.dump_snapshot(tmp_path / "job é.pickle", device)
    segments = ullage.memory_snapshot(device)
    ullage.record_memory_history(None, device=device)
    result = replay(tmp_path / "job é.pickle", policy="tight")
    assert result["recorded"]["peak_requested_bytes"] == kept.nbytes + 3 * MIB
    dumped = pickle.loads((tmp_path / "job é.pickle").read_bytes())["segments"]
    anywhere = {"device": 0, "device_name": None}
    assert [s | anywhere for s in dumped] == [s | anywhere for s in segments]


def test_a_history_refuses_bad_arguments(tmp_path):
    with pytest.raises(OSError, match=r"cannot write .*absent"):
        ullage.dump_snapshot(tmp_path / "absent/job.pickle")
    with pytest.raises(ValueError, match="max_entries"):
        ullage.record_memory_history(max_entries=0)
    with pytest.raises(ValueError, match="enabled"):
        ullage.record_memory_history("host")
