"""The memory API on this machine's own memory."""

from ullage._api import *  # noqa: F403
from ullage._kinds import specialise as _specialise

_specialise(globals(), "host")
