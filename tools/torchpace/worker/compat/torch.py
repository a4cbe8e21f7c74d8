"""torch's private interfaces. The worker never imports torch itself: the suite does, or nobody."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import runpy
import sys
import threading
import types
from collections.abc import Iterable, Iterator
from typing import Any

from .. import system
from ..failures import Refused
from ..protocol import GPU_VARIABLE

# The first release whose profiler gives its events' times in nanoseconds.
OLDEST = 2, 5
# The method through which every call of a module goes, with its hooks.
MODULE_CALL = os.path.join("torch", "nn", "modules", "module.py"), "_call_impl"
# The function through which every backward pass goes.
BACKWARD = "_engine_run_backward"
# Wrappers keep the model under these names, which are no part of its paths.
WRAPPED = {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
GRAPH_BREAK_LOGS = [
    f"torch._dynamo.{name}.__graph_breaks" for name in ("symbolic_convert", "convert_frame")
]
# torch's eager code. The rest, such as its compilers, may hold an event open where none can see it.
_EAGER = re.compile(
    r"(\w+|(amp|distributions|nn|optim|testing|utils)/.+|(_functorch|autograd)/(?!profiler)\w+)\.py"
)


def loaded() -> Any:
    return sys.modules.get("torch")


def require_supported() -> None:
    version = str(loaded().__version__)
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        oldest = ".".join(map(str, OLDEST))
        raise Refused(
            f"torch {version} is too old for its work to be counted. Use {oldest} or later"
        )


@functools.cache
def kit() -> Any:
    """The suite's environment has no torchpace to import it from."""
    file = os.path.join(os.path.dirname(__file__), "..", "..", "kit.py")
    return types.SimpleNamespace(**runpy.run_path(file))


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: object) -> Iterator[None]:
    """A class may only have inherited what is replaced."""
    had = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, had) if had else delattr(owner, name)


def version_of(tensor: Any) -> int:
    """It goes up whenever the tensor is changed in place."""
    return int(tensor._version)


@functools.cache
def may_give_view(name: str) -> bool:
    """Whether the schema of an ATen operator says that its result may be its argument's memory."""
    schemas = loaded()._C._jit_get_schemas_for_operator(f"aten::{name}")
    results = (result.alias_info for schema in schemas for result in schema.returns)
    return any(alias and not alias.is_write for alias in results)


def host_side_readers() -> list[tuple[Any, str]]:
    """The functions that read tensors which stay on the host: a step's number, and a seed."""
    optimisers = (module for name, module in sys.modules.items() if name.startswith("torch.optim."))
    readers = [(module, "_get_value") for module in optimisers if "_get_value" in vars(module)]
    return [*readers, (loaded().utils.data.dataloader._BaseDataLoaderIter, "__init__")]


def wait_for_gpu() -> None:
    if (torch := loaded()) and torch.cuda.is_initialized() and GPU_VARIABLE not in os.environ:
        torch.cuda.synchronize()


def backward_on_this_thread() -> None:
    """For a GPU, autograd has threads of its own, in which no trace function or profiler runs."""
    if switch := getattr(getattr(loaded(), "autograd", None), "set_multithreading_enabled", None):
        switch(False)


# The profiler.


def start_profiler(cuda: bool, shapes: bool) -> Any:
    # torch.profiler wraps this class, and imports Inductor to do it, which takes seconds.
    profiler = loaded().autograd.profiler.profile(
        profile_memory=True,
        use_kineto=True,
        record_shapes=shapes,
        use_device="cuda" if cuda else None,
    )
    kit().quietly(profiler.__enter__)
    return profiler


def stop_profiler(profiler: Any) -> Any:
    """Gives its results."""
    kit().quietly(lambda: profiler.__exit__(None, None, None))
    return profiler.kineto_results


def events_of(results: list[Any]) -> list[Any]:
    """In order, each before those within it."""
    events = itertools.chain.from_iterable(result.events() for result in results)
    return sorted(events, key=lambda event: (event.start_ns(), -event.end_ns()))


def layouts_of(event: Any) -> tuple[list[Any], list[Any]]:
    """The shapes and the strides of an operator's arguments. A list of tensors has a list.

    An older torch gives neither strides nor lists, so a broadcast there counts as if it were dense.
    """
    if not hasattr(event, "structured_input_shapes"):
        return event.shapes(), [[1] * len(shape) for shape in event.shapes()]
    return event.structured_input_shapes(), event.structured_input_strides()


def addresses_of(results: list[Any]) -> list[int]:
    """Of the profiler's memory events, in order. Only its tree of events has them."""
    waiting = [event for result in results for event in result.experimental_event_tree()]
    timed = []
    while waiting:
        event = waiting.pop()
        if event.name == "[memory]":
            timed.append((event.start_time_ns, event.extra_fields.ptr))
        else:
            waiting += event.children
    return [address for _, address in sorted(timed, key=lambda pair: pair[0])]


@functools.cache
def cpu_events() -> Any:
    """The `device_type` of the host's events. To ask for its name would take ten times as long."""
    return loaded().autograd.DeviceType.CPU


def profiler_is_on() -> bool:
    return bool(loaded().autograd._profiler_enabled())


def marker() -> Any:
    """A context manager that puts an event of the given name among the profiler's."""
    return loaded()._C._profiler._RecordFunctionFast


@contextlib.contextmanager
def overheard() -> Iterator[list[Any]]:
    """The results of the profilers that a case runs itself, made to record shapes and memory.

    Profilers do not nest, so such a case cannot be run within ours.
    """
    results: list[Any] = []
    profiler: Any = sys.modules.get("torch.autograd.profiler")
    if profiler is None:
        yield results
        return
    configure, disable = profiler.profile.config, profiler._disable_profiler

    def config(self: Any, *arguments: Any, **options: Any) -> Any:
        self.record_shapes = self.profile_memory = True
        return configure(self, *arguments, **options)

    def keep() -> Any:
        results.append(disable())
        return results[-1]

    profiler.profile.config, profiler._disable_profiler = config, keep
    try:
        yield results
    finally:
        profiler.profile.config, profiler._disable_profiler = configure, disable


@contextlib.contextmanager
def open_scopes() -> Iterator[list[Any]]:
    """The `record_function` blocks that this thread has entered and not yet left, in order."""
    scopes: list[Any] = []
    kind, thread = loaded().autograd.profiler.record_function, threading.get_ident()
    enter, leave = kind.__enter__, kind.__exit__

    def entering(self: Any) -> Any:
        entered = enter(self)
        if threading.get_ident() == thread:
            scopes.append(self)
        return entered

    def leaving(self: Any, *error: object) -> Any:
        if self in scopes:
            scopes.remove(self)
        leave(self, *error)

    kind.__enter__, kind.__exit__ = entering, leaving
    try:
        yield scopes
    finally:
        kind.__enter__, kind.__exit__ = enter, leave


def is_between_operators(frame: types.FrameType | None) -> bool:
    """An event that ends after its profiler has been replaced writes to memory that is freed."""
    while frame:
        if _may_hold_event(frame.f_code):
            return False
        frame = frame.f_back
    # An operator may call Python with no frame of torch's between, as with a hook or TorchScript.
    return not any(library.startswith("libtorch") for library in system.libraries_on_stack())


def _may_hold_event(code: types.CodeType) -> bool:
    file, package = code.co_filename, os.path.join(os.path.dirname(loaded().__file__), "")
    if not file.startswith(package):
        # `open_scopes` may be halfway through listing one.
        return file == __file__
    # torch's eager code calls through this wrapper, to keep Dynamo out.
    turns_dynamo_off = getattr(code, "co_qualname", "").startswith("DisableContext.")
    return not (turns_dynamo_off or _EAGER.fullmatch(file, len(package)))


# Autograd, modules and compilers.


def next_node_number() -> int:
    """What autograd will number this thread's next node."""
    return int(loaded().autograd._get_sequence_nr())


def last_node_number(roots: Iterable[Any]) -> int:
    """Of the tensors or edges at which a backward pass begins.

    Their graph is not walked: torch frees the nodes that Python has seen by recursion, and crashes.
    """
    nodes = (root.grad_fn if loaded().is_tensor(root) else root.node for root in roots)
    # A leaf's node has the largest number that there is.
    numbers = (node._sequence_nr() for node in nodes if node is not None)
    return max((number for number in numbers if number < next_node_number()), default=0)


def children(module: Any) -> dict[str, Any] | None:
    """None until the module's `__init__` has run."""
    modules = vars(module).get("_modules")
    return modules if isinstance(modules, dict) else None


def own_parameters(module: Any) -> dict[str, Any]:
    return {name: value for name, value in module._parameters.items() if value is not None}


def module_kind(module: Any) -> str:
    return str(vars(module)["_modules"].get("_orig_mod", module)._get_name())


def dynamo_counters(group: str) -> dict[str, int]:
    utils = sys.modules.get("torch._dynamo.utils")
    return dict(utils.counters[group]) if utils else {}


def hide_from_dynamo(code: types.CodeType) -> None:
    """Within a compiled function, Dynamo would compile a trace function too."""
    frames: Any = sys.modules.get("torch._C._dynamo.eval_frame")
    if frames is None:
        return
    for part in (code, *(inner for inner in code.co_consts if isinstance(inner, types.CodeType))):
        if hasattr(frames, "_FrameExecStrategy"):
            skip = frames._FrameAction.SKIP
            frames.set_code_exec_strategy(part, frames._FrameExecStrategy(skip, skip))
        else:
            frames.skip_code(part)


def last_scripted_graph() -> str | None:
    """torch keeps the graph of the last scripted function that ran, if one did."""
    graph = loaded()._C._last_executed_optimized_graph()
    return None if graph is None else str(graph)


def set_cache_key_tag(tag: str) -> None:
    """torch reads its variable only once, as it is imported."""
    config: Any = sys.modules.get("torch.compiler.config")
    if hasattr(config, "cache_key_tag"):
        config.cache_key_tag = tag
