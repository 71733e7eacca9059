"""The memory API on NVIDIA's GPUs, with the names of torch.cuda."""

from ullage._api import *  # noqa: F403
from ullage._graphs import Graph as Graph
from ullage._kinds import specialise as _specialise

_specialise(globals(), "cuda")
