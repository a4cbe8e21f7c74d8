"""The kernels that CUDA would launch for an operator."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

from .. import formulas
from .machine import STATE, torch
from .roofline import Kernel

_KINDS = {
    "product": r"(add|badd|addb)?b?m[mv]_?|dot",
    "attention": r"_scaled_dot_product.*",
    "batch norm": r".*batch_norm.*|native_group_norm.*",
    "layer norm": r"native_layer_norm.*|_fused_rms_norm.*",
    "softmax": r"_(safe_|log_)?softmax.*",
    "pooling": r".*pool.*|_?upsample.*|.*_pad\dd.*|grid_sampler.*|im2col|col2im",
    "reduction": r"sum|mean|amax|amin|max|min|var.*|std.*|linalg_vector_norm|cumsum|arg(max|min)"
    r"|any|all|prod|logsumexp|_foreach_norm",
    "scattering": r"index_(put|add|copy)_?|scatter.*|embedding_dense_backward|sort|topk|_unique.*",
    "factorisation": r"_?linalg_.*|cholesky.*|triangular_solve|_fft_.*|_cdist.*",
}
# One launch of a foreach or fused operator takes about so many tensors.
_TENSORS_A_LAUNCH = 36
# An accumulating `index_put` sorts its indices first, in about so many kernels.
_SORTING_LAUNCHES = 8


def kind_of(name: str) -> str | None:
    return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, name)), None)


def size_of(tensor: Any) -> int:
    if tensor.layout != torch.strided:
        return int(tensor._nnz() * (tensor.element_size() + 8))
    if tensor.is_nested:
        return int(tensor.numel() * tensor.element_size())
    return int(formulas.elements(tensor.shape, tensor.stride()) * tensor.element_size())


def flops_of(name: str, arguments: Sequence[Any]) -> int:
    """Of an operator that has a formula. A sparse product does as much less as it is sparse."""
    if name not in formulas.FLOPS:
        return 0
    flops = formulas.flops(name, [getattr(each, "shape", ()) for each in arguments], arguments)
    for sparse in (a for a in arguments if getattr(a, "layout", torch.strided) != torch.strided):
        flops = flops * sparse._nnz() // max(1, sparse.numel())
    return flops


def of(
    name: str,
    kind: str | None,
    arguments: Sequence[Any],
    tensors: Sequence[Any],
    results: Sequence[Any],
    changed: Sequence[Any],
) -> list[Kernel]:
    """`results` are the new tensors, and `changed` the arguments that were written in place."""
    read, written = list(map(size_of, tensors)), sum(map(size_of, results))
    if name in formulas.ALLOCATIONS or not (any(read) or written):
        return []
    if name.startswith(("_foreach_", "_fused_", "_amp_foreach")):
        launches = math.ceil(len(arguments[0]) / _TENSORS_A_LAUNCH) or 1
        # A fused optimiser's schema has the gradients as written, but it only reads them.
        unwritten = sum(map(size_of, arguments[1])) if name.startswith("_fused_") else 0
        moved = sum(read) + written + sum(map(size_of, changed)) - unwritten
        return [Kernel(kind or "elementwise", 0, moved // launches)] * launches
    if name.startswith("nll_loss"):
        read = [*read[1:], 0] if name.endswith("forward") else read[:1]
    moved, flops = formulas.moved_bytes(name, read, written), flops_of(name, arguments)
    if name.startswith("convolution"):
        return _convolution(name, arguments, Kernel("", flops, moved), written)
    if kind in ("product", "attention"):
        is_odd = kind == "product" and any(size % 8 for t in tensors[-2:] for size in t.shape[-1:])
        precision = _precision(
            tensors[-1] if kind == "product" else tensors[0], kind == "attention" or _matmul_tf32()
        )
        return [Kernel("odd product" if is_odd else kind, flops, moved, precision)]
    largest = max((tensor.numel() for tensor in (*results, *changed)), default=0)
    flops = flops or (0 if name in formulas.COPIES else largest)
    is_double = any(tensor.dtype == torch.float64 and tensor.dim() for tensor in tensors)
    kernel = Kernel(kind or _by_layout(tensors, [*results, *changed]), flops, moved)
    kernel = kernel._replace(precision="float64") if is_double else kernel
    if accumulates(name, arguments):
        indices = sum(read[1:-1])
        return [*[Kernel("scattering", 0, 2 * indices)] * _SORTING_LAUNCHES, kernel]
    return [kernel]


def accumulates(name: str, arguments: Sequence[Any]) -> bool:
    return "index_put" in name and len(arguments) > 3 and bool(arguments[3])


def _by_layout(tensors: Sequence[Any], written: Sequence[Any]) -> str:
    """Only tensors that all lie alike in memory get the kernel that loads several at a time."""
    dense = [t for t in (*written, *tensors) if t.dim() and t.layout == torch.strided]
    dense = [tensor for tensor in dense if not tensor.is_nested]
    if not dense:
        return "elementwise"
    whole = [tensor for tensor in dense if tensor.shape == dense[0].shape]
    if len({_fastest_axis(tensor) for tensor in whole} - {None}) > 1:
        return "transposing"
    is_alike = len(whole) == len(dense) and all(t.stride() == dense[0].stride() for t in dense)
    return "elementwise" if is_alike else "strided"


def _fastest_axis(tensor: Any) -> int | None:
    axes = zip(tensor.shape, tensor.stride())
    return next(
        (axis for axis, (size, stride) in enumerate(axes) if size > 1 and stride == 1), None
    )


def _convolution(name: str, arguments: Sequence[Any], whole: Kernel, written: int) -> list[Kernel]:
    is_forward = name == "convolution"
    weight, groups = (arguments[1], arguments[8]) if is_forward else (arguments[2], arguments[9])
    if groups > 1 and weight.shape[1] == 1:
        return [whole._replace(kind="depthwise convolution")]
    kind = "pointwise convolution" if math.prod(weight.shape[2:]) == 1 else "convolution"
    # Tensor cores take channels in eights.
    padding = math.ceil(weight.shape[1] / 8) * 8 / weight.shape[1]
    kernel = Kernel(
        "grouped convolution" if groups > 1 else kind,
        int(whole.flops * padding),
        whole.moved,
        _precision(weight, _convolution_tf32()),
    )
    # cuDNN leaves the bias to a kernel of its own.
    has_bias = is_forward and arguments[2] is not None
    return [kernel, Kernel("strided", 0, 2 * written)] if has_bias else [kernel]


def _precision(tensor: Any, tf32: bool) -> str:
    if tensor.dtype == torch.bfloat16 and STATE.device["capability"][0] < 8:
        # Older tensor cores do not take it.
        return "float32"
    if tensor.dtype in (torch.float16, torch.bfloat16):
        return "float16"
    return "float64" if tensor.dtype == torch.float64 else "tf32" if tf32 else "float32"


def _matmul_tf32() -> bool:
    """From torch 2.9 there is a second way to ask for it, and then only that may be read."""
    matmul = torch.backends.cuda.matmul
    return bool(getattr(matmul, "fp32_precision", None) == "tf32" or _allows(matmul))


def _convolution_tf32() -> bool:
    return _allows(torch.backends.cudnn)


def _allows(backend: Any) -> bool:
    try:
        return bool(backend.allow_tf32)
    except RuntimeError:
        return False
