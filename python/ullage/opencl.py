"""The memory API on OpenCL devices."""

from ullage._api import *  # noqa: F403
from ullage._kinds import specialise as _specialise

_specialise(globals(), "opencl")
