import errno
import os
import socket
import sys
import types

import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.openmetrics import exposition, parser
from prometheus_client.parser import text_string_to_metric_families

import ullage
from drivers import environment
from helpers import MIB, ROOT, python
from scraping import get
from ullage import prometheus


def registry_with(collector):
    registry = CollectorRegistry()
    registry.register(collector)
    return registry


def scrape(port):
    text = get(port, "/metrics")
    return [each for family in text_string_to_metric_families(text) for each in family.samples]


def ranks_shown():
    return {each.labels["rank"] for it in prometheus.Collector().collect() for each in it.samples}


def test_metrics_are_the_counters_of_each_device(device):
    kept = ullage.empty(1000, "uint8", device), ullage.empty(MIB, "uint8", device, pin_memory=True)
    ullage.empty(3 * MIB, "uint8", device)
    ullage.set_per_process_memory_fraction(0.0, device)
    with pytest.raises(ullage.OutOfMemoryError):
        ullage.empty(64 * MIB, "uint8", device)
    registry = registry_with(prometheus.Collector(rank=7))
    expected = {
        "allocated_bytes": 1024,
        "requested_bytes": 1000,
        "allocated_peak_bytes": 3 * MIB + 1024,
        "allocated_added_bytes_total": 3 * MIB + 1024,
        "allocated_removed_bytes_total": 3 * MIB,
        "allocated_blocks": 1,
        "reserved_bytes": ullage.memory_reserved(device),
        "ooms_total": 1,
        "pinned_allocated_bytes": MIB,
        "pinned_ooms_total": 0,
    }
    labels = {"device": device.name, "rank": "7"}
    assert {key: registry.get_sample_value(f"ullage_{key}", labels) for key in expected} == expected
    del kept


def test_all_but_the_pools_is_there_once_and_in_the_manual():
    keys = {key for key in ullage.memory_stats("host") if "_pool" not in key} - {"max_split_size"}
    assert sorted(series.key for series in prometheus._SERIES) == sorted(keys)
    text = exposition.generate_latest(registry_with(prometheus.Collector())).decode()
    families = {family.name: family for family in parser.text_string_to_metric_families(text)}
    assert len(families) == 2 * len(keys)
    assert families["ullage_ooms"].type == "counter"
    assert families["ullage_reserved_peak_bytes"].type == "gauge"
    page = (ROOT / "docs/monitoring.md").read_text()
    for series in prometheus._SERIES:
        if series.key.endswith(".current") or "." not in series.key:
            assert f"`ullage_{series.name}{'_total' * series.only_rises}`" in page


def test_a_registry_refuses_a_second_collector():
    with pytest.raises(ValueError, match="Duplicated"):
        registry_with(prometheus.Collector()).register(prometheus.Collector())


def test_the_rank_is_pytorchs_or_else_the_launchers(monkeypatch):
    monkeypatch.setattr(os, "environ", {"RANK": 'x"}', "WORLD_SIZE": "16"})
    assert ranks_shown() == {"0"}
    os.environ["RANK"] = "12"
    assert ranks_shown() == {"12"}
    group = types.SimpleNamespace(is_initialized=lambda: True, get_rank=lambda: 5)
    monkeypatch.setitem(sys.modules, "torch.distributed", group)
    assert ranks_shown() == {"5"}


def test_it_serves_on_loopback_until_closed_and_a_busy_port_is_named():
    with prometheus.serve(0) as server:
        assert server._http.socket.getsockname() == ("127.0.0.1", server.port)
        kept = ullage.empty(MIB, "uint8", "host")
        sizes = [it.value for it in scrape(server.port) if it.name == "ullage_allocated_bytes"]
        assert sum(sizes) == kept.nbytes
        with pytest.raises(OSError, match=f"port {server.port} of 127.0.0.1.*its own") as caught:
            prometheus.serve(server.port)
        assert caught.value.errno == errno.EADDRINUSE
    server.close()
    prometheus.serve(server.port).close()


@pytest.mark.parametrize("arguments", [(-1,), (65536,), ("0",), (True,), (0, ""), (0, None)])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ValueError, match="must be"):
        prometheus.serve(*arguments)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_keeps_neither_the_port_nor_the_parents_gpus():
    ours, theirs = socket.socketpair()
    with ours, theirs, prometheus.serve(0) as server:
        if not (child := os.fork()):
            try:
                ours.close()
                server.close()
                samples = next(prometheus.Collector().collect()).samples
                theirs.send(" ".join(each.labels["device"] for each in samples).encode())
                theirs.recv(1)
            finally:
                os._exit(0)
        theirs.close()
        assert ours.recv(100) == b"host"
        server.close()
        prometheus.serve(server.port).close()
    os.waitpid(child, 0)


def test_collecting_loads_no_driver_and_sees_what_c_has_used():
    script = """
        import ctypes, pathlib, threading, ullage, ullage.prometheus
        def show():
            found = ullage.prometheus.Collector().collect()
            devices = {each.labels["device"] for family in found for each in family.samples}
            print(devices, "libcuda" in pathlib.Path("/proc/self/maps").read_text())
        show()
        library = ctypes.CDLL(ullage.get_library_dir() + "/libullage.so")
        device, allocator = ctypes.c_void_p(), ctypes.c_void_p()
        library.ul_device_get(b"cuda:1", ctypes.byref(device))
        library.ul_device_allocator(device, ctypes.byref(allocator))
        show()
        print(threading.active_count())"""
    assert python(script, environment("cuda")) == "set() False\n{'cuda:1'} True\n1\n"


def test_without_the_client_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    monkeypatch.delitem(sys.modules, "ullage.prometheus")
    with pytest.raises(ImportError, match="pip install prometheus-client"):
        __import__("ullage.prometheus")


def test_a_client_too_old_to_serve_is_refused(tmp_path, monkeypatch):
    (tmp_path / "prometheus_client-0.9.0.dist-info").mkdir()
    (tmp_path / "prometheus_client-0.9.0.dist-info/METADATA").write_text("Version: 0.9.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match=r"0\.20 or later, not 0\.9\.0"):
        prometheus.serve(0)
