import gzip
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import MIB, explain, ullage
from logs import DISGUISES, cut, message, prefixed

KIB, GIB = 2**10, 2**30
TORCH = {"framework": "pytorch", "backend": "cuda"}
WORDINGS = [
    (
        "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB (GPU 1; 11.00 GiB total "
        "capacity; 8.50 GiB already allocated; 512.00 KiB free; 64.00 MiB cached)",
        {**TORCH, "device": 1, "requested": 2 * GIB, "capacity": 11 * GIB, "free": 512 * KIB}
        | {"allocated": 8704 * MIB, "reserved_unallocated": 64 * MIB},
    ),
    (
        "NPU out of memory. Tried to allocate 2.00 MiB (NPU 15; 8.00 GiB total capacity; 1.00 GiB "
        "already allocated; 1.25 GiB current active; 0 bytes free; 2.00 GiB allowed; 2.00 GiB "
        "reserved in total by PyTorch)",
        {**TORCH, "backend": "npu", "device": 15, "requested": 2 * MIB, "capacity": 8 * GIB}
        | {
            "allocated": GIB,
            "active": 1280 * MIB,
            "free": 0,
            "limit": 2 * GIB,
            "reserved": 2 * GIB,
        },
    ),
    (
        "HIP out of memory. Tried to allocate 1.50 GiB. GPU \x02 has a total capacty of 16.00 GiB "
        "of which 1.00 GiB is free. Process 7 has 17179869184.00 GiB memory in use. Including "
        "non-PyTorch memory, this process has 9.00 GiB memory in use. Process 8 has 6.00 GiB "
        "memory in use. 12.00 GiB allowed; Of the allocated memory 7.00 GiB is allocated by "
        "PyTorch, with 2.00 MiB allocated in private pools (e.g., HIP Graphs), and 1.00 GiB is "
        "reserved by PyTorch but unallocated.",
        {**TORCH, "backend": "hip", "device": None, "requested": 1536 * MIB, "capacity": 16 * GIB}
        | {"free": GIB, "listed_processes": [None, 6 * GIB], "this_process": 9 * GIB}
        | {"limit": 12 * GIB, "allocated": 7 * GIB, "private_pools": 2 * MIB}
        | {"reserved_unallocated": GIB},
    ),
    (
        "CUDA out of memory. Tried to allocate 20,50 MiB. GPU ",
        {**TORCH, "requested": 41 * MIB // 2},
    ),
    ("CUDA out of memory. Tried to allocate more than 1EB memory.", {**TORCH, "requested": None}),
    (
        "torch.OutOfMemoryError: Allocation on device 2 would exceed allowed memory. (out of "
        "memory)\nCurrently allocated     : 3.00 GiB\nRequested               : 1.00 GiB\nDevice "
        "limit            : 4.00 GiB\nFree (according to CUDA): 2.00 MiB\nPyTorch limit (set by "
        "user-supplied memory fraction)\n                        : 3.50 GiB",
        {**TORCH, "device": 2, "allocated": 3 * GIB, "requested": GIB, "capacity": 4 * GIB}
        | {"free": 2 * MIB, "limit": 3584 * MIB},
    ),
    ("torch.OutOfMemoryError: Allocation on device ", TORCH),
    (
        "Tried to allocate 2.00 MiB (MLU 4; 1.00 GiB total capacity;",
        {**TORCH, "backend": None, "device": 4, "requested": 2 * MIB, "capacity": GIB},
    ),
    ("RuntimeError: CUDA error: out of memory", TORCH),
    (
        "[W101 01:02:03.4 CUDACachingAllocator.cpp:1] memory allocation failed with OOM on device "
        "3 while trying to allocate 4096 bytes (free: 1000, total: 8000).",
        {**TORCH, "device": 3, "requested": 4096, "free": 1000, "capacity": 8000, "fatal": False},
    ),
    (
        "MPS backend out of memory (MPS allocated: 8.00 GB, other allocations: 1.00 MB, max "
        "allowed: 9.00 GB). Tried to allocate 2.00 GB on private pool.",
        {**TORCH, "backend": "mps", "allocated": 8 * GIB, "other_allocations": MIB}
        | {"limit": 9 * GIB, "requested": 2 * GIB},
    ),
    (
        "DefaultCPUAllocator: not enough memory: you tried to allocate 12345 bytes.",
        {**TORCH, "backend": "host", "requested": 12345},
    ),
    (
        "Out of memory error on GPU 1. Cannot allocate 2.000000GB memory on GPU 1, 512.000000MB "
        "memory has been allocated and available memory is only 1.500000GB.",
        {"framework": "paddle", "backend": "cuda", "device": 1, "requested": 2 * GIB}
        | {"device_used": 512 * MIB, "free": 1536 * MIB},
    ),
    (
        "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 8,000,000 bytes (allocated so "
        "far: 1,024 bytes, limit set to: 2,048 bytes).",
        {"framework": "cupy", "backend": "cuda", "requested": 8_000_000, "reserved": 1024}
        | {"limit": 2048},
    ),
    (
        "RESOURCE_EXHAUSTED: Error allocating device buffer: Attempting to allocate 64.00M. That "
        "was not possible. There are 3.00M free.; (0x0x0_HBM0)",
        {"framework": "xla", "backend": "tpu", "requested": 64 * MIB, "free": 3 * MIB},
    ),
    (
        "Ran out of memory in memory space vmem. Used 20.00M of 16.00M vmem. Exceeded vmem "
        "capacity by 4.00M.",
        {"framework": "xla", "backend": "tpu", "space": "vmem", "needed": 20 * MIB}
        | {"capacity": 16 * MIB, "excess": 4 * MIB},
    ),
    (
        "W external/xla/xla/tsl/framework/bfc_allocator.cc:1] Allocator (GPU_2_bfc) ran out of "
        "memory trying to allocate 1.00KiB (rounded to 1280)requested by op",
        {"framework": "xla", "backend": "gpu", "device": 2, "requested": 1280},
    ),
    (
        "W external/local_tsl/tsl/framework/bfc_allocator.cc:1] Allocator (mklcpu) ran out of "
        "memory trying to allocate 1.00GiB with freed_by_count=0. The caller indicates that this "
        "is not a failure",
        {"framework": "tensorflow", "backend": "host", "requested": GIB, "fatal": False},
    ),
    (
        "OOM when allocating tensor with shape[8,1024] and type half on /job:a/device:GPU:1 by",
        {"framework": "tensorflow", "backend": "gpu", "device": 1, "shape": [8, 1024]}
        | {"requested": 16 * KIB},
    ),
    (
        "Memory cgroup out of memory: Killed process 9 (python) total-vm:9kB, anon-rss:2048kB,",
        {"framework": "linux", "backend": "host", "this_process": 2 * MIB},
    ),
]


def read(text):
    messages = explain(text.encode())["messages"]
    return [{key: value for key, value in m.items() if key != "plus_minus"} for m in messages]


@pytest.mark.parametrize(("text", "expected"), WORDINGS, ids=range(len(WORDINGS)))
def test_each_wording_is_read(text, expected):
    assert read(text) == [expected]


def test_pytorch_on_ullages_allocator_gives_one_message():
    text = "torch.OutOfMemoryError: CUDA out of memory. ullage: out of memory: asked for 2.00 MiB"
    assert read(text) == [{"framework": "ullage", "backend": "cuda", "requested": 2 * MIB}]


@pytest.mark.parametrize("name", DISGUISES)
def test_a_disguise_changes_only_the_rank(name):
    disguise, rank = DISGUISES[name]
    found = read("\n".join(disguise(text) for text, _ in WORDINGS))
    assert found == [m if rank is None else {**m, "rank": rank} for _, m in WORDINGS]


def test_a_line_may_be_broken_anywhere():
    for text, expected in WORDINGS:
        broken = (f"{text[:at]}\n{text[at:]}\n{'.' * 200}\n" for at in range(len(text)))
        assert read("".join(broken)) == [expected] * len(text)


def test_a_margin_is_half_the_last_digit():
    text = (
        "CUDA out of memory. Tried to allocate 1.5 KiB (GPU 0; 8 GiB total capacity; 7 bytes free;"
    )
    margins = explain(text.encode())["messages"][0]["plus_minus"]
    assert margins == {"requested": 52, "capacity": GIB // 2, "free": 0}


def test_interleaved_ranks_are_told_apart():
    chance = random.Random(1)
    texts = [message(request=10 + rank, device=rank % 8) for rank in range(40)]
    queues = [prefixed(f"[rank{r}]: ", cut(70, text)).split("\n") for r, text in enumerate(texts)]
    log = ""
    while any(queues):
        log += chance.choice([q for q in queues if q]).pop(0) + chance.choice(["\n", "\n", ""])
    found = sorted(read(log), key=lambda m: m["rank"])
    assert found == [{**read(text)[0], "rank": rank} for rank, text in enumerate(texts)]


def test_a_rank_is_not_lent_to_the_next_line():
    for text in (message(), "RuntimeError: CUDA error: out of memory"):
        assert "rank" not in read(f"[rank1]: the first epoch is done, saving\n{text}")[0]


def test_a_long_log_gives_the_line_as_grep_counts():
    noise = "step 1 memory 20 GiB\r 50%|#####| allocated\0\n" * 30_000
    log = f"(base) $ train\n{noise}{'x' * 100_000} {message()}\n{noise}"
    for data in (log.encode(), gzip.compress(log.encode("utf-16"), 1)):
        result = explain(data)
        assert result["messages"] == explain(message().encode())["messages"]
        assert result["failures"][0]["log_line"] == 30_002


def test_messages_beyond_the_limit_are_counted():
    result = explain(("memory mapping failed with OOM on device 0\n" * 1500 + message()).encode())
    assert (len(result["messages"]), result["cause"]) == (1001, "shortage")
    assert "Of 1,501 messages" in " ".join(result["notes"])


@pytest.mark.parametrize("path", ["/job/train.py", r"C:\new\train.py", "<b>\x07.py"])
@pytest.mark.parametrize("disguise", [str, json.dumps, lambda text: prefixed("[rank0]: ", text)])
def test_the_traceback_gives_the_users_line(path, disguise):
    text = (
        f'Traceback (most recent call last):\n  File "{path}", line 3, in <module>\n    main()\n'
        f'  File "{path}", line 17, in main\n    model(x)\n'
        '  File "/env/site-packages/torch/nn/modules/linear.py", line 9, in forward\n    f(x)\n'
    )
    data = disguise(text + message()).encode()
    finding = explain(data)["findings"][0]
    assert (finding["line"], finding["function"]) == (17, "main")
    assert finding["file"] == path or "\\u0007" in finding["file"]
    assert "\x07" not in ullage("explain", "-", stdin=data).stdout


def test_an_older_traceback_is_not_taken():
    text = '  File "a.py", line 3, in f\n' + "more\n" * 20 + message()
    assert explain(text.encode())["findings"][0]["file"] is None


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"If you see CUDA out of memory, lower --tile.\n", "no out-of-memory message"),
        (b'{"loss": 1}\n{"loss": 2}\n', "no out-of-memory message"),
        (b"\x89PNG\r\n", "paste the message as text"),
        (b"a" + random.Random(0).randbytes(9999), "neither text nor a memory snapshot"),
        (b"", "is empty"),
    ],
    ids=range(5),
)
def test_what_has_no_message_is_refused(data, cause):
    done = ullage("explain", "-", stdin=data)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("ullage: standard input ") and cause in done.stderr


SCRAPS = [word for text, _ in WORDINGS for word in text.split(" ")]
SCRAPS += [*"\\\n[]():,.\x1b\0", "[rank1]: ", 'File "', "9" * 30, *(text for text, _ in WORDINGS)]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(SCRAPS), max_size=80))
def test_any_jumble_gives_sound_figures(scraps):
    for failure in explain((message() + "".join(scraps)).encode())["failures"]:
        assert all(0 <= (part or 0) < 2**62 for part in failure["parts"].values())
