"""CUDA's autocast, made of the CPU's: it lowers the same products, and lacks only some casts up."""

from __future__ import annotations

import functools
from typing import Any

from .machine import torch
from .placing import replace

_KEY = torch._C.DispatchKey.AutocastCPU
# From "CUDA Ops that can autocast to float32" in torch's manual.
_IN_FLOAT32 = (
    "acos", "asin", "cosh", "sinh", "tan", "erfinv", "exp", "expm1", "log", "log10", "log1p",
    "log2", "reciprocal", "rsqrt", "pow", "softplus", "layer_norm", "native_layer_norm",
    "group_norm", "cosine_similarity", "dist", "pdist", "renorm", "logsumexp", "upsample_nearest1d",
    "upsample_nearest2d", "upsample_linear1d", "upsample_bilinear2d", "upsample_bicubic2d",
)  # fmt: skip
# These read halves and give float32, unless they are told what to give.
_TO_FLOAT32 = "softmax", "log_softmax", "sum", "cumsum", "cumprod", "linalg_vector_norm"
_libraries: list[Any] = []


def _is_half(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)


def _in_float32(operator: Any, *arguments: Any, **keywords: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
        return operator(
            *(each.float() if _is_half(each) else each for each in arguments), **keywords
        )


def _to_float32(operator: Any, tensor: Any, *arguments: Any, **keywords: Any) -> Any:
    is_told = keywords.get("dtype") or any(isinstance(each, torch.dtype) for each in arguments)
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
        if is_told or not _is_half(tensor):
            return operator(tensor, *arguments, **keywords)
        return operator(tensor, *arguments, **{**keywords, "dtype": torch.float32})


def _as_cpu(original: Any, *arguments: Any) -> Any:
    """With no device named, torch means CUDA."""
    named, rest = (
        (arguments[0], arguments[1:])
        if arguments and isinstance(arguments[0], str)
        else ("cuda", arguments)
    )
    return original("cpu" if named == "cuda" else named, *rest)


def install() -> None:
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    for names, cast in (_IN_FLOAT32, _in_float32), (_TO_FLOAT32, _to_float32):
        for packet in (getattr(torch.ops.aten, name) for name in names):
            for operator in (getattr(packet, overload) for overload in packet.overloads()):
                name = operator.name()
                is_cast = torch._C._dispatch_has_kernel(name) and has(name, "AutocastCUDA")
                if is_cast and not has(name, _KEY):
                    library.impl(operator, functools.partial(cast, operator), _KEY.name)
    torch.set_autocast_dtype("cpu", torch.float16)
    for name in (
        "is_autocast_enabled",
        "set_autocast_enabled",
        "get_autocast_dtype",
        "set_autocast_dtype",
    ):
        replace(torch, name)(_as_cpu)
    torch.get_autocast_gpu_dtype = functools.partial(torch.get_autocast_dtype, "cuda")
