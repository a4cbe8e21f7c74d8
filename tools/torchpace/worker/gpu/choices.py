"""Where torch goes another way on CUDA than on a CPU, and what cannot be forecast as it runs."""

from __future__ import annotations

import functools
import importlib.util
import math
from typing import Any

from . import machine
from .machine import STATE, is_on_device, torch
from .placing import replace

_HALVES = torch.float16, torch.bfloat16
_functional = torch.nn.functional


def _why_not_fused(query: Any, key: Any, value: Any, mask: Any, causal: bool) -> str | None:
    """The rules of `sdp_utils.cpp`, for its flash, memory-efficient and cuDNN kernels."""
    backends, major = torch.backends.cuda, STATE.device["capability"][0]
    width, is_half = query.shape[-1], query.dtype in _HALVES
    if not query.dim() == key.dim() == value.dim() == 4:
        return "its inputs do not have four dimensions"
    if query.dtype == torch.float64 or (query.dtype == torch.bfloat16 and major < 8):
        return f"this GPU has no fused kernel for {query.dtype}"
    if any(tensor.stride(-1) != 1 and tensor.shape[-1] > 1 for tensor in (query, key, value)):
        return "the last dimension of an input is not contiguous"
    is_plain = mask is None and not (causal and query.shape[-2] != key.shape[-2])
    fits_flash = is_half and major >= 8 and width == value.shape[-1] <= 256
    if backends.flash_sdp_enabled() and fits_flash and is_plain:
        return None
    if backends.cudnn_sdp_enabled() and fits_flash and major >= 9 and not width % 8:
        return None
    if query.shape[1] != key.shape[1]:
        return "enable_gqa needs the flash kernel, which takes half precision and no mask"
    if width % (8 if is_half else 4):
        return f"its heads have {width} channels, which is no multiple of {8 if is_half else 4}"
    return None if backends.mem_efficient_sdp_enabled() else "the fused kernels are switched off"


def _attention(
    original: Any,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    options = {"scale": scale, "enable_gqa": enable_gqa}
    if not is_on_device(query) or query.is_nested:
        return original(query, key, value, attn_mask, dropout_p, is_causal, **options)
    if torch.is_autocast_enabled("cuda") and query.dtype != torch.float64:
        query, key, value = (t.to(torch.get_autocast_dtype("cuda")) for t in (query, key, value))
    mask = attn_mask
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, query.new_zeros(()), -math.inf)
    mask = None if mask is None else mask.to(query.dtype)
    with torch.autocast("cuda", enabled=False):
        if cause := _why_not_fused(query, key, value, mask, is_causal):
            machine.note("slow_calls", f"attention falls back to the math kernel: {cause}")
            unfused = torch.ops.aten._scaled_dot_product_attention_math
            return unfused(query, key, value, mask, dropout_p, is_causal, **options)[0]
        return _fused_attention(query, key, value, mask, is_causal, scale)


def _fused_attention(
    query: Any, key: Any, value: Any, mask: Any, causal: bool, scale: float | None
) -> Any:
    """The CPU's fused kernel keeps the same tensors as CUDA's. It wants heads of one width."""
    width, scale = value.shape[-1], scale or query.shape[-1] ** -0.5
    if torch.__version__ < "2.9" and (groups := query.shape[1] // key.shape[1]) > 1:
        # That kernel would read past the end of the keys.
        key, value = (tensor.repeat_interleave(groups, 1) for tensor in (key, value))
    widest = max(width, query.shape[-1])
    inputs = (
        tensor
        if tensor.shape[-1] == widest
        else _functional.pad(tensor, (0, widest - tensor.shape[-1]))
        for tensor in (query, key, value)
    )
    if mask is not None:
        mask = mask.detach().expand(*query.shape[:3], key.shape[-2])
    fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    result = fused(*inputs, 0.0, causal, attn_mask=mask, scale=scale)[0]
    return result if width == widest else result[..., :width]


def _dropout(
    original: Any, input: Any, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Any:
    if is_on_device(input) and training and 0 < p < 1 and not inplace:
        return torch.native_dropout(input, p, True)[0]
    return original(input, p, training, inplace)


def _one_hot(original: Any, tensor: Any, num_classes: int = -1) -> Any:
    """The CPU checks the range of the classes, and CUDA leaves that to its kernel."""
    if not is_on_device(tensor):
        return original(tensor, num_classes)
    classes = int(tensor.max()) + 1 if num_classes == -1 else num_classes
    return tensor.new_zeros(*tensor.shape, classes).scatter_(-1, tensor.unsqueeze(-1), 1)


def _recurrent(original: Any, *arguments: Any, **keywords: Any) -> Any:
    machine.note("unmodelled", "cuDNN's recurrent kernel, which is forecast step by step")
    return original(*arguments, **keywords)


def _compile(_: Any, model: Any = None, **options: Any) -> Any:
    if model is None:
        return functools.partial(_compile, None)
    return _uncompiled(model, "a region under torch.compile")


def _script(_: Any, model: Any, *arguments: Any, **keywords: Any) -> Any:
    return model if isinstance(model, type) else _uncompiled(model, "a region under TorchScript")


def _uncompiled(model: Any, region: str) -> Any:
    note = functools.partial(_note_uncompiled, region)
    if isinstance(model, torch.nn.Module):
        model.register_forward_pre_hook(note)
        return model

    @functools.wraps(model)
    def uncompiled(*arguments: Any, **keywords: Any) -> Any:
        note()
        return model(*arguments, **keywords)

    return uncompiled


def _note_uncompiled(region: str, *_: object) -> None:
    machine.note("unmodelled", f"{region}, which is forecast uncompiled")


def _before_step(optimiser: Any, *_: object) -> None:
    weights = [weight for group in optimiser.param_groups for weight in group["params"]]
    machine.give_role(iter(weights), "weights")
    machine.give_role((weight.grad for weight in weights), "gradients")
    group, name = optimiser.param_groups[0], type(optimiser).__name__
    if not any(map(is_on_device, weights)) or group.get("fused"):
        return
    if "fused" in group and name in ("Adam", "AdamW"):
        machine.note("slow_calls", f"{name} is not fused")
    if group.get("foreach") is False:
        machine.note("slow_calls", f"{name} steps one tensor at a time, with foreach=False")


def _after_step(optimiser: Any, *_: object) -> None:
    states = (state for state in optimiser.state.values() if isinstance(state, dict))
    machine.give_role((value for state in states for value in state.values()), "optimiser state")


def _triton_launch(_: Any, kernel: Any, *arguments: Any, **keywords: Any) -> None:
    """It cannot run, so it is taken to read or write each of its tensors once."""
    machine.note("unmodelled", f"the Triton kernel {kernel.__name__}")
    for tensor in (t for t in (*arguments, *keywords.values()) if isinstance(t, torch.Tensor)):
        machine.marked(tensor).guessed = True
        tensor.detach().sum()


def install() -> None:
    for owner in _functional, torch._C._nn:
        replace(owner, "scaled_dot_product_attention")(_attention)
    replace(_functional, "dropout")(_dropout)
    replace(_functional, "one_hot")(_one_hot)
    for layer in torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN:
        replace(layer, "forward")(_recurrent)
    # oneDNN's recurrent operator has no formula, and its layouts are the CPU's own.
    torch._C._set_mkldnn_enabled(False)
    replace(torch, "compile")(_compile)
    replace(torch.jit, "script")(_script)
    hooks = importlib.import_module("torch.optim.optimizer")
    hooks.register_optimizer_step_pre_hook(_before_step)
    hooks.register_optimizer_step_post_hook(_after_step)
    if importlib.util.find_spec("triton"):
        replace(importlib.import_module("triton.runtime.jit").JITFunction, "run")(_triton_launch)
