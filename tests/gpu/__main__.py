"""The Python package on this machine's real devices, beside PyTorch if that is there. It uses
unittest, because a rented machine may have no pytest and no network."""

import importlib.util
import unittest

import numpy as np

import ullage

VALUES = np.arange(1 << 20, dtype="float32")


class OnEveryDevice(unittest.TestCase):
    def test_arrays_come_back_through_a_side_stream(self):
        for device in ullage.devices():
            with self.subTest(device), ullage.Stream(device), ullage.track() as region:
                array = ullage.empty(VALUES.shape).copy_from(ullage.from_numpy(VALUES))
                np.testing.assert_array_equal(array.numpy(), VALUES)
                self.assertEqual(region.peak_increase, 2 * VALUES.nbytes)
                self.assertGreaterEqual(ullage.memory_used(), ullage.memory_reserved())
                del array


def beside_pytorch():
    import torch

    places = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]

    class BesidePyTorch(unittest.TestCase):
        def test_memory_is_shared_both_ways_across_streams(self):
            for place in places:
                with self.subTest(place), ullage.Stream(place):
                    array = ullage.from_numpy(VALUES)
                    tensor = torch.from_dlpack(array)
                    self.assertEqual(tensor.data_ptr(), array.data_ptr())
                    np.testing.assert_array_equal(
                        ullage.from_dlpack(tensor * 2).numpy(), 2 * VALUES
                    )

        def test_work_goes_on_a_wrapped_stream(self):
            for place in places:
                theirs = torch.cuda.Stream(place) if place != "cpu" else ullage.Stream(place)
                with self.subTest(place), ullage.ExternalStream(theirs.cuda_stream, place):
                    tensor = torch.ones(1 << 24, device=place)
                    ullage.from_dlpack(tensor).zero_()
                    theirs.synchronize()
                    self.assertEqual(tensor.sum().item(), 0)

    return BesidePyTorch


if importlib.util.find_spec("torch"):
    BesidePyTorch = beside_pytorch()
else:
    print("PyTorch is not installed, so sharing memory with it is not checked.")
unittest.main(verbosity=2)
