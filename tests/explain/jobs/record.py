"""Records jobs of this folder as NAME.pickle.gz: `python record.py [NAME ...]`.

It needs PyTorch with CUDA, and a GPU of 8 GiB or a stand-in for one. A job's docstring begins with
its cause, and a comment marks the line that is to blame.
"""

import gzip
import os
import pickle
import re
import sys
from pathlib import Path

import torch
import torch._dynamo  # Optimizers import it, which is slow enough to do once.

HERE = Path(__file__).resolve().parent


def without_paths(snapshot):
    holders = [block for segment in snapshot["segments"] for block in segment["blocks"]]
    stacks = {}
    for holder in holders + snapshot["segments"] + snapshot["device_traces"][0]:
        frames = [frame for frame in holder["frames"] if frame["filename"] != __file__]
        for frame in frames:
            frame["filename"] = re.sub(r"^/.*/(?=site-packages/)", "", frame["filename"])
            frame["filename"] = re.sub(r"^/.*/(?=lib/python)|^/.*/", "", frame["filename"])
        holder["frames"] = stacks.setdefault(repr(frames), frames)
    return snapshot


def record(script):
    torch.cuda.init()
    torch.cuda.memory._record_memory_history(stacks="python")
    scope = {"__name__": "__main__"}
    try:
        exec(compile(script.read_text(), script.name, "exec"), scope)
    except torch.OutOfMemoryError:
        print(script.stem, "ran out of memory", flush=True)
    data = pickle.dumps(without_paths(torch.cuda.memory._snapshot()))
    script.with_suffix(".pickle.gz").write_bytes(gzip.compress(data, mtime=0))


for name in sys.argv[1:] or sorted({path.stem for path in HERE.glob("*.py")} - {"record", "nets"}):
    if os.fork() == 0:
        record(HERE / f"{name}.py")
        os._exit(0)
    os.wait()
