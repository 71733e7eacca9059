"""The memory API on XPUs, Kunlun's and then Intel's. It stands in for paddle.device.xpu."""

from ullage._api import *  # noqa: F403
from ullage._kinds import specialise as _specialise

_specialise(globals(), "xpu")
