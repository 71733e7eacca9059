"""The kernels that put a Python number on the device, marked as a number, and pass it to another
operator. PyTorch cannot hand such a tensor to Python, so these do the same with a plain one."""

from __future__ import annotations

from typing import Any

import torch

from .operators import Arguments, Operator

_aten = torch.ops.aten


def _on_device(number: Any, beside: torch.Tensor) -> torch.Tensor:
    """A tensor of no dimensions is promoted as the number is, if floats have the default type."""
    dtype = torch.result_type(number if beside.dim() else beside, number)
    return torch.scalar_tensor(number, dtype=dtype, device=beside.device)


def _power(operator: Operator, arguments: Arguments, unused: object) -> Any:
    base, exponent = arguments["self"], arguments["exponent"]
    out = arguments.get("out")
    if out is None:
        out = torch.empty_like(exponent, dtype=torch.result_type(base, exponent))
    if base == 1:
        return out.resize_(exponent.shape).fill_(1)
    return _aten.pow.Tensor_Tensor_out(_on_device(base, exponent), exponent, out=out)


def _search(operator: Operator, arguments: Arguments, unused: object) -> Any:
    among = next(each for each in arguments.values() if isinstance(each, torch.Tensor))
    arguments = dict(arguments)
    if operator.name == "isin":
        if "out" not in arguments:
            arguments["out"] = among.new_empty((), dtype=torch.bool)
        number = arguments.pop("element")
        return _aten.isin.Tensor_Tensor_out(_on_device(number, among), **arguments)
    arguments["self"] = _on_device(arguments["self"], among)
    packet = getattr(_aten, operator.name)
    overload = packet.Tensor_out if "out" in arguments else packet.Tensor
    return overload(*[arguments.pop(name) for name in operator.positional], **arguments)


KERNELS = {
    "aten::pow.Scalar": _power,
    "aten::pow.Scalar_out": _power,
    "aten::isin.Scalar_Tensor": _search,
    "aten::isin.Scalar_Tensor_out": _search,
    "aten::searchsorted.Scalar": _search,
    "aten::searchsorted.Scalar_out": _search,
    "aten::bucketize.Scalar": _search,
}
