import copy
import zlib

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis.extra import numpy as arrays

import ullage
from helpers import MIB

TYPES = arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.unsigned_integer_dtypes()
TYPES |= arrays.floating_dtypes() | arrays.complex_number_dtypes()


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(values=arrays.arrays(TYPES, arrays.array_shapes(min_dims=0, min_side=0)))
def test_any_array_comes_back_unchanged(device, values):
    values = values.T[::-1] if values.ndim else values
    array = ullage.from_numpy(values, device)
    assert (array.shape, array.dtype, array.nbytes) == (values.shape, values.dtype, values.nbytes)
    assert (array.ndim, array.size, array.device) == (values.ndim, values.size, device)
    for returned in (array.numpy(), np.asarray(array), array.to("cuda:0").to(device).numpy()):
        np.testing.assert_array_equal(returned, values)
        assert (returned.shape, returned.dtype) == (values.shape, array.dtype)
    assert not array.zero_().numpy().any()


def test_the_source_may_change_as_soon_as_the_copy_is_queued(device, gate):
    values, array = np.ones(100), ullage.empty(100, float, device)
    gate.hold(ullage.current_stream(device))
    array.copy_from(values)
    values[:] = 2
    other = ullage.from_numpy(values, device)
    gate.open()
    assert (array.numpy().sum(), other.numpy().sum()) == (100, 200)


def test_a_large_upload_pins_nothing(device):
    array = ullage.empty((70, MIB), "uint8", device).copy_from(
        np.arange(70, dtype="uint8")[:, None]
    )
    assert array.numpy()[:, -1].tolist() == list(range(70))
    assert ullage.memory_stats(device, pinned=True)["reserved_bytes.all.peak"] == 0


def test_pinned_arrays_are_cached_and_counted_apart(device, gate):
    def pinned():
        return ullage.empty(1000, "int32", device, pin_memory=True)

    def stat(key):
        return ullage.memory_stats(device, pinned=True)[key]

    first, second, array = (
        pinned().copy_from(7),
        pinned().zero_(),
        ullage.empty(1000, "int32", device),
    )
    assert (first.device, first.is_pinned(), array.is_pinned()) == ("host", True, False)
    assert (stat("allocated_bytes.all.current"), ullage.memory_allocated(device)) == (8192, 4096)
    side = ullage.Stream(device)
    gate.hold(side)
    with side:
        second.copy_from(array.copy_from(first))
    del first
    next_one = pinned()
    np.asarray(next_one)[:] = 9
    gate.open()
    assert (np.asarray(second) == 7).all() and (pinned().copy_from(second).numpy() == 7).all()
    assert stat("num_device_alloc") == 1
    assert "Pinned" in ullage.memory_summary(device, pinned=True)


def test_bfloat16_rounds_to_nearest_even():
    values = np.array([1, 1 + 2**-8, 1 + 3 * 2**-8, -np.inf, np.nan, 3.4e38, -0.0], "float32")
    array = ullage.empty(7, "bfloat16", "host").copy_from(values)
    np.testing.assert_array_equal(np.asarray(array), [1, 1, 1 + 2**-6, -np.inf, np.nan, np.inf, 0])
    assert ullage.empty((), "bfloat16").copy_from(2).numpy() == 2


def test_pythons_integers_go_into_any_integer_type_that_holds_them():
    assert ullage.empty(2, "uint8").copy_from([1, 255]).numpy().tolist() == [1, 255]
    with pytest.raises(OverflowError):
        ullage.empty(2, "int8").copy_from(300)


def test_a_type_is_equal_to_numpys():
    dtype = ullage.empty(1, np.float16).dtype
    assert dtype == "float16" and dtype == np.float16 and np.dtype("f2") == dtype
    assert dtype != np.float32 and dtype != "nonsense" and dtype.name in {dtype}
    assert (ullage.empty(1, int).dtype, ullage.empty(1, None).dtype) == ("int64", "float32")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ullage.empty((2, -1)), ValueError, "shape must"),
        (lambda: ullage.empty(2.5), TypeError, "shape must"),
        (lambda: ullage.empty(2, "float8"), TypeError, "dtype must be one of int8, "),
        (lambda: ullage.empty(2, "host"), TypeError, "not 'host'"),
        (lambda: ullage.from_numpy(["a"]), TypeError, "dtype must"),
        (lambda: ullage.empty(2).copy_from([1, 2, 3]), ValueError, "broadcast"),
        (lambda: ullage.empty(2, int).copy_from([0.5, 1]), TypeError, "Cannot cast"),
        (lambda: ullage.empty(2).copy_from(ullage.empty(3)), ValueError, "must be equal"),
        (lambda: np.asarray(ullage.empty(2), copy=False), ValueError, "only by a copy"),
        (lambda: len(ullage.empty(())), TypeError, "no length"),
        (lambda: copy.copy(ullage.empty(2)), TypeError, "cannot be copied"),
        (lambda: ullage.Array((2,), "float32"), TypeError, "ullage.empty"),
        (lambda: ullage.empty(200 * MIB, "int8", "xpu:2"), ullage.OutOfMemoryError, "largest sin"),
        (lambda: ullage.set_debug_level(2), ValueError, "0x10 "),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_each_debug_bit_does_its_own_part(device, capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("ULLAGE_DUMP_DIR", str(tmp_path / "dumps"))
    values = np.arange(6, dtype="float32")

    def lines(level):
        getattr(ullage, device.kind).set_debug_level(level)
        ullage.from_numpy(values, device)
        ullage.zeros(1, device="cuda:0" if device.kind == "host" else "host")
        return capsys.readouterr().err.splitlines()

    assert lines(0x1) == [
        f"ullage trace: empty on {device} 24 bytes",
        f"ullage trace: copy_from on {device} <ullage.Array float32[6] on {device}>",
    ]
    assert lines(0x10) == [
        f"ullage checksum: copy_from on {device} crc32 {zlib.crc32(values):08x} sum 15.0"
    ]
    assert [line.split()[1::5] for line in lines(0x1000)] == [["time:", "ms"]] * 2
    assert not (tmp_path / "dumps").exists()
    (line,) = lines(0x100)
    np.testing.assert_array_equal(np.load(line.split()[-1]), values)
    assert (len(lines(0x1111)), lines(0)) == (6, [])
