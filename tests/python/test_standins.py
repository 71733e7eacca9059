"""The stand-ins refuse what the real drivers do, so that passing on them means something."""

from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import pytest

import ullage
from helpers import MIB

PAGE = c_size_t(2 * MIB)
ZERO = c_uint64(0)


def refused(library, result):
    return result != 0 and library.standin_collect_misuses() == 1


def test_cuda_needs_the_right_context(standins, cuda):
    other = ullage.empty(1, device="cuda:1")
    assert refused(cuda, cuda.cuMemsetD8Async(c_uint64(other.data_ptr()), 0, c_size_t(1), None))
    assert refused(cuda, cuda.cuStreamQuery(c_void_p(ullage.Stream("cuda:1").handle)))
    context = c_void_p()
    cuda.cuCtxPopCurrent_v2(byref(context))
    assert refused(cuda, cuda.cuMemAlloc_v2(byref(c_uint64()), PAGE))
    cuda.cuCtxPushCurrent_v2(context)


def test_cuda_maps_only_whole_aligned_pages_and_unmaps_only_idle_ones(cuda):
    start, page, double = c_uint64(), c_uint64(), c_size_t(4 * MIB)
    properties, access = (c_int * 8)(1, 0, 1, 0), (c_int * 3)(1, 0, 3)
    assert refused(cuda, cuda.cuMemCreate(byref(page), c_size_t(MIB), properties, ZERO))
    assert cuda.cuMemCreate(byref(page), double, properties, ZERO) == 0
    assert cuda.cuMemAddressReserve(byref(start), c_size_t(8 * MIB), ZERO, ZERO, ZERO) == 0
    assert refused(cuda, cuda.cuMemMap(c_uint64(start.value + 4096), double, ZERO, page, ZERO))
    assert refused(cuda, cuda.cuMemMap(start, PAGE, ZERO, page, ZERO))
    assert cuda.cuMemMap(start, double, ZERO, page, ZERO) == 0
    assert refused(cuda, cuda.cuMemsetD8Async(start, 0, PAGE, None))
    assert cuda.cuMemSetAccess(start, double, access, c_size_t(1)) == 0
    assert refused(cuda, cuda.cuMemUnmap(start, PAGE))
    cuda.standin_hold(True)
    assert cuda.cuMemsetD8Async(start, 0, PAGE, None) == 0
    result = cuda.cuMemUnmap(start, double)
    cuda.standin_hold(False)
    assert refused(cuda, result)
    assert cuda.cuCtxSynchronize() == cuda.cuMemUnmap(start, double) == cuda.cuMemRelease(page) == 0


def test_cuda_spoils_a_capture_that_allocates(cuda):
    with pytest.raises(RuntimeError, match=r"cuStreamEndCapture .*901"), ullage.cuda.Graph():
        assert refused(cuda, cuda.cuMemAlloc_v2(byref(c_uint64()), PAGE))
    ullage.synchronize()


def test_kunlun_needs_the_right_device_and_an_idle_block(standins):
    kunlun, block, host = standins["kunlun"], c_void_p(), byref(c_int())
    assert kunlun.xpu_malloc(byref(block), PAGE, 0) == 0
    assert refused(kunlun, kunlun.xpu_memcpy(block, host, c_uint64(4), 0))
    kunlun.xpu_set_device(1)
    assert refused(kunlun, kunlun.xpu_free(block))
    kunlun.xpu_set_device(0)
    kunlun.standin_hold(True)
    assert kunlun.xpu_memcpy_async(block, host, c_uint64(4), 1, None) == 0
    result = kunlun.xpu_free(block)
    kunlun.standin_hold(False)
    assert refused(kunlun, result)
    assert kunlun.xpu_wait(None) == kunlun.xpu_free(block) == 0


def test_level_zero_needs_the_right_context_and_barriers(standins):
    level_zero, stream = standins["level-zero"], ullage.Stream("xpu:2")
    own, other = ullage.empty(1, device="xpu:2"), ullage.empty(1, device="xpu:3")

    def fill(array):
        target, one = c_void_p(array.data_ptr()), c_size_t(1)
        return level_zero.zeCommandListAppendMemoryFill(
            c_void_p(stream.handle), target, b"a", one, one, None, 0, None
        )

    assert refused(level_zero, fill(other))
    assert fill(own) == 0
    assert refused(level_zero, fill(own))
    stream.synchronize()
