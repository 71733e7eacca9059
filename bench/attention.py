"""The host's attention beside PyTorch's flash attention for processors, both through autograd."""

import subprocess
import time
from collections.abc import Callable
from itertools import product
from statistics import geometric_mean
from typing import Any

from bench.measure import Programs, print_head, print_row

LENGTHS = (512, 1024, 2048, 4096, 8192)
HEAD_SIZES = (64, 128)
ROWS = 16384  # Over all heads.
ROUNDS = 3
PAUSE = 0.05  # OpenMP's threads spin for a moment after their work.


def _seconds(attend: Callable[..., Any], tensors: list[Any], backward: bool) -> float:
    grad, *inputs = tensors
    inputs = [each.detach().requires_grad_(backward) for each in inputs]
    time.sleep(PAUSE)
    start = time.perf_counter()
    output = attend(*inputs)
    if backward:
        output.backward(grad)
    return time.perf_counter() - start


def _rates(length: int, size: int, causal: bool, backward: bool) -> tuple[float, float]:
    """PyTorch's GFLOP/s and ullage's, each on tensors that are contiguous in its own layout."""
    import torch

    import ullage

    def theirs(*inputs: Any) -> Any:
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=causal)

    def ours(*inputs: Any) -> Any:
        query, key, value = inputs
        mask = ullage.attn_bias.LowerTriangularMask() if causal else None
        return ullage.memory_efficient_attention(query, key, value, mask)

    by_head = [torch.randn(1, ROWS // length, length, size) for _ in range(4)]
    by_row = [each.transpose(1, 2).contiguous() for each in by_head]
    rounds = [
        (_seconds(theirs, by_head, backward), _seconds(ours, by_row, backward))
        for _ in range(ROUNDS)
    ]
    # Two products of matrices forward and five backward, of which a causal mask leaves half.
    gflop = 2 * ROWS * length * size * (7 if backward else 2) / (2 if causal else 1) / 1e9
    return gflop / min(each[0] for each in rounds), gflop / min(each[1] for each in rounds)


def attention(programs: Programs) -> None:
    import torch

    threads = torch.get_num_threads()
    peak = float(subprocess.check_output([programs.build / "fma_peak", str(threads)]))
    title = f"Attention on {threads} threads, whose peak is {peak:.0f} GFLOP/s"
    print_head(
        title,
        "pass",
        "length",
        "PyTorch, GFLOP/s",
        "ullage, GFLOP/s",
        "ratio",
        "lowest ratio",
        "of the peak",
    )

    def summarise(name: str, length: object, rates: list[tuple[float, float]]) -> None:
        theirs, ours = (geometric_mean(column) for column in zip(*rates, strict=True))
        lowest = min(our / their for their, our in rates)
        print_row(
            name,
            length,
            f"{theirs:.0f}",
            f"{ours:.0f}",
            f"{ours / theirs:.2f}x",
            f"{lowest:.2f}x",
            f"{ours / peak:.0%}",
        )

    everything = []
    for backward, length in product((False, True), LENGTHS):
        rates = [_rates(length, *case, backward) for case in product(HEAD_SIZES, (False, True))]
        summarise("forward and backward" if backward else "forward", length, rates)
        everything += rates
    summarise("**all**", "", everything)
