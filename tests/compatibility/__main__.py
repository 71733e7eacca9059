"""`python -m tests.compatibility` adds what is new to record/. It never takes anything out."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from compatibility import records

sys.exit(records.update())
