import ctypes
import weakref

import numpy as np
import pytest

import ullage


class Wrapped:
    """Another library's array, as far as the protocol shows."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Older(Wrapped):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)


@pytest.mark.parametrize("wrap", [Wrapped, Older])
def test_numpy_shares_an_arrays_memory_and_keeps_it(wrap):
    array = ullage.from_numpy(np.arange(6).reshape(2, 3), "host")
    view = np.from_dlpack(wrap(array))
    assert view.ctypes.data == array.data_ptr() == np.asarray(array).ctypes.data
    del array
    assert view.tolist() == [[0, 1, 2], [3, 4, 5]] and ullage.memory_allocated("host") == 512
    del view
    assert ullage.memory_allocated("host") == 0


def test_a_capsule_is_used_once_or_frees_its_array():
    ullage.empty(1, device="host").__dlpack__()
    assert ullage.memory_allocated("host") == 0
    capsule = ullage.zeros(3, device="host").__dlpack__(max_version=(1, 1))
    assert len(ullage.from_dlpack(capsule)) == 3
    for wrong in (capsule, [1]):
        with pytest.raises(TypeError, match="has not been used"):
            ullage.from_dlpack(wrong)


@pytest.mark.parametrize("wrap", [Wrapped, Older])
def test_an_array_shares_numpys_memory(wrap):
    values = np.arange(24.0).reshape(4, 6)
    strided = ullage.from_dlpack(wrap(values[::-1, 1::2]))
    ullage.from_dlpack(wrap(values[0])).zero_()
    assert strided.strides == (-48, 16)
    np.testing.assert_array_equal(strided.to("opencl").numpy(), values[::-1, 1::2])
    assert not values[0].any()
    with pytest.raises(ValueError, match="not contiguous"):
        strided.zero_()
    with pytest.raises(ValueError, match="another library's"):
        strided.record_stream(ullage.Stream("host"))


def test_overlapping_arrays_copy_as_in_numpy():
    values = np.arange(5)
    ullage.from_dlpack(values[1:]).copy_from(ullage.from_dlpack(values[:4]))
    assert values.tolist() == [0, 0, 1, 2, 3]


def test_read_only_memory_stays_so():
    values = np.arange(3)
    values.flags.writeable = False
    array = ullage.from_dlpack(values)
    assert not np.from_dlpack(array).flags.writeable and not np.asarray(array).flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        array.copy_from(0)
    with pytest.raises(BufferError, match="read-only"):
        array.__dlpack__()


def test_borrowed_memory_lives_until_the_stream_has_used_it(gate):
    values, result = np.ones(1000), ullage.empty(1000, float, "host")
    watch = weakref.ref(values)
    gate.hold(ullage.current_stream("host"))
    result.copy_from(ullage.from_dlpack(values))
    del values
    assert watch() is not None
    gate.open()
    assert result.numpy().all() and watch() is None


def test_a_consumer_on_the_host_gets_finished_memory(gate):
    side, array = ullage.Stream("host"), ullage.empty(4, device="host").copy_from(1)
    gate.hold(side)
    with side:
        array.zero_()
    ullage.Stream("host").launch(lambda: gate.opened.wait(0.05) or gate.open())
    assert not np.from_dlpack(array).any()


@pytest.mark.parametrize("wrap", [Wrapped, Older, lambda array: array])
@pytest.mark.parametrize("default", [False, True])
def test_a_consumer_on_cuda_has_its_stream_wait(gate, wrap, default):
    producer = ullage.Stream()
    consumer = ullage.default_stream() if default else ullage.Stream()
    with producer:
        array = ullage.zeros(4)
        gate.hold(producer)
        array.copy_from(5)
    with consumer:
        shared = ullage.from_dlpack(wrap(array))
        assert shared.data_ptr() == array.data_ptr() and not consumer.query()
        gate.open()
        assert shared.numpy().tolist() == [5] * 4


def test_cudas_special_streams(gate, cuda):
    array, per_thread = ullage.zeros(4), ctypes.c_void_p(2)
    gate.hold(ullage.current_stream())
    array.__dlpack__(stream=-1)
    assert cuda.cuStreamQuery(per_thread) == 0
    array.__dlpack__(stream=2)
    assert cuda.cuStreamQuery(per_thread) == 600
    with pytest.raises(ValueError, match="stream must be"):
        array.__dlpack__(stream=0)
    with pytest.raises(ValueError, match="must be None"):
        ullage.empty(1, device="host").__dlpack__(stream=1)


def test_the_cuda_array_interface_names_a_stream_that_comes_after_the_work(gate):
    side, array = ullage.Stream(), ullage.empty((2, 3), "int16")
    gate.hold(side)
    with side:
        array.zero_()
    assert array.__cuda_array_interface__ == {
        "version": 3,
        "shape": (2, 3),
        "typestr": "<i2",
        "data": (array.data_ptr(), False),
        "strides": None,
        "stream": 1,
    }
    assert not ullage.default_stream().query()
    with ullage.Stream() as third:
        assert array.__cuda_array_interface__["stream"] == third.handle and not third.query()
    for other in (ullage.empty(1, device="xpu"), ullage.empty(1, pin_memory=True)):
        assert not hasattr(other, "__cuda_array_interface__")


def test_any_device_gives_a_copy_on_the_host(device):
    array = ullage.from_numpy(np.arange(4), device)
    copied = np.from_dlpack(array, device="cpu", copy=True)
    array.zero_()
    assert copied.tolist() == [0, 1, 2, 3]
    assert ullage.from_dlpack(array).data_ptr() == array.data_ptr()
    with pytest.raises(BufferError, match="only as a copy on the host"):
        array.__dlpack__(dl_device=(10, 0))


@pytest.mark.parametrize(("name", "code"), [("opencl:0", 4), ("xpu:0", 12), ("xpu:2", 14)])
def test_memory_in_ullages_own_context_is_not_lent(name, code):
    array = ullage.empty(1, device=name)
    assert array.__dlpack_device__()[0] == code
    with pytest.raises(BufferError, match="ullage's own context"):
        array.__dlpack__()
    with pytest.raises(BufferError, match="neither the host nor CUDA"):
        ullage.from_dlpack(Wrapped(array))
