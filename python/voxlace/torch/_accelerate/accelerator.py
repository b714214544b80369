"""For each call of one module: whether a graph runs it, and which."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.compiler import is_compiling

from voxlace._caches import BoundedCache
from voxlace.torch._accelerate.constants import Constants, state_of
from voxlace.torch._accelerate.forms import Outline
from voxlace.torch._accelerate.program import MOVED, STALE, Program
from voxlace.torch._accelerate.reach import BACKWARD_TABLES, TABLES, Guard
from voxlace.torch._accelerate.rehearsal import rehearse
from voxlace.torch._export.graph import Graph
from voxlace.torch._export.location import Refusal
from voxlace.torch._modes import GLOBAL_HOOKS, is_any_autocast_enabled, is_watched

WRAPPERS = ("torch.distributed", "torch.nn.parallel", "torch._dynamo", "torch.jit")

_EAGER = object()
"""In place of a result: the module's own `forward` must run."""

_MOST_PROGRAMS = 4
_MOST_FAILURES = 8
_STREAK = 32
_OBJECTS_PER_LAYER = 15
"""Taking so many apart costs the host about what an eager layer does."""

# A recording takes as long as many calls. A module has the credit for a few, and earns more.
_CREDIT = 8.0
_FOR_A_GRAPH_CALL = 0.01
_FOR_AN_EAGER_CALL = 0.001

# One at a time, since a recording changes the globals of the network's modules.
_recording = Lock()


class _Refused(NamedTuple):
    reason: str
    guard: Guard
    has_grad: bool


@dataclass
class _Case:
    """What is known of the calls that have one outline."""

    programs: list[Program] = field(default_factory=list)
    refusals: list[_Refused] = field(default_factory=list)
    was_refused: bool = False
    """The first call may differ from the rest, as when it fills a cache."""
    failures: int = 0


class Accelerator:
    def __init__(self, module: nn.Module, on_refusal: Callable[[nn.Module], None]) -> None:
        self.module = module
        self.reason: str | None = "it has not been called yet"
        """Why the last call was eager, if it was."""
        self._on_refusal = on_refusal
        self._cases = BoundedCache()
        self._credit = _CREDIT
        self._last: _Refused | None = None
        self._streak = 0

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the module records for itself."""
        return type(None), ()

    def run(
        self, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """The result of `forward`, from a graph or from itself."""
        if is_compiling():  # A compiler that has given up on the caller comes here.
            return forward(*args, **kwargs)
        case, result, has_grad = None, _EAGER, torch.is_grad_enabled()
        if is_watched() or _is_capturing():
            self._eager("a transformation, a dispatch mode or a capture must see each step")
        elif (refusal := self._standing(has_grad)) is not None:
            self._eager(refusal.reason)
        elif has_grad and _has_saved_tensor_hooks():
            self._eager("a checkpoint or a hook must see the tensors that it saves")
        elif (case := self._case_of(given := Outline(), args, kwargs)) is not None:
            result = self._replay(case, given, has_grad)
            if result is STALE and self._record(case, forward, given):
                result = self._replay(case, given, has_grad)
        if result is not _EAGER and result is not STALE:
            return result
        try:
            return forward(*args, **kwargs)
        except Exception:
            if case is not None:  # The input is at fault, and not the network.
                case.refusals, case.was_refused, case.failures = [], False, 0
                self._credit, self._streak = max(self._credit, 1), 0
            raise

    def _standing(self, has_grad: bool) -> _Refused | None:
        """After many refusals in a row, most calls are spared the reading of their arguments."""
        last = self._last
        if last is None or last.has_grad != has_grad or not last.guard.holds():
            self._last, self._streak = None, 0
            return None
        self._streak += 1
        return last if self._streak > _STREAK and self._streak % _STREAK else None

    def _case_of(self, given: Outline, args: Any, kwargs: Any) -> _Case | None:
        """Fills `given`."""
        try:
            given.add((args, kwargs))
            entry = self._cases.get(key := (*given.steps, _modes()))
        except Exception as error:  # The network's own code will tell, if it matters.
            self._eager(f"its arguments cannot be read: {error}")
            return None
        if entry is None:
            self._cases.keep(key, *(entry := (_Case(),)))
        return entry[0]  # type: ignore[no-any-return]

    def _eager(self, reason: str) -> object:
        self.reason = reason
        self._credit = min(self._credit + _FOR_AN_EAGER_CALL, _CREDIT)
        return _EAGER

    def _replay(self, case: _Case, given: Outline, has_grad: bool) -> Any:
        """STALE if another recording might serve the call."""
        for refusal in case.refusals:
            if refusal is self._last or refusal.guard.holds():
                self._last = refusal
                return self._eager(refusal.reason)
        failure, programs = None, case.programs
        for program in programs:
            if has_grad and not program.has_gradients_for(given):
                continue
            try:
                result = program.run(given)
            except (TypeError, ValueError) as error:  # The network's own code will tell.
                failure = f"its graph does not serve this input: {error}"
                continue
            if result is MOVED:
                case.programs = [other for other in case.programs if other is not program]
            if result is MOVED or result is STALE:
                continue
            if program is not programs[0]:
                case.programs = sorted(case.programs, key=lambda other: other is not program)
            self.reason, self._last, case.failures = None, None, 0
            self._credit = min(self._credit + _FOR_A_GRAPH_CALL, _CREDIT)
            return result
        if failure is not None:
            self._eager(failure)
            case.failures += 1
            if case.failures >= _MOST_FAILURES:
                self._refuse(case, failure)
                return _EAGER
        return STALE

    def _record(self, case: _Case, forward: Callable[..., Any], given: Outline) -> bool:
        if (obstacle := _obstacle(self.module)) is not None:
            self._refuse(case, obstacle)
        elif self._credit < 1:
            reason = "its state or the kind of its arguments changes too often"
            self._eager(reason)
            self._last = self._last or self._refused(reason)
        elif sys.getprofile() is not None:
            self._eager("it cannot be recorded while a profiler runs")
        elif not _recording.acquire(blocking=False):
            self._eager("another thread is recording")
        else:
            try:
                self._credit -= 1
                self._drop_obsolete()
                program = _program(self.module, forward, given)
                others = (x for x in case.programs if x.text != program.text or not x.is_current())
                case.programs, case.was_refused = [program, *others][:_MOST_PROGRAMS], False
                return True
            except Exception as error:  # Whatever the network raised, it will raise again.
                self._eager(_reason_for(error))
                if case.programs and case.failures:
                    return False  # Only this input may be at fault.
                if case.was_refused:
                    self._refuse(case, _reason_for(error))
                case.was_refused = True
            finally:
                _recording.release()
        return False

    def _drop_obsolete(self) -> None:
        """A stale graph may serve again when a flag is set back, but must not hold old weights."""
        state = {id(x) for x in state_of(self.module)}
        for (case,) in [*self._cases.values()]:
            case.programs = [x for x in case.programs if x.constants.may_serve(state)]

    def _refuse(self, case: _Case, reason: str) -> None:
        self._eager(reason)
        self._last = self._refused(reason)
        case.refusals, case.failures = [self._last, *case.refusals][:_MOST_PROGRAMS], 0

    def _refused(self, reason: str) -> _Refused:
        """It stands until a part, its mode or its hooks change. The parts are tried instead."""
        self._on_refusal(self.module)
        parts = [*self.module.modules()]
        tables = [vars(part)[name] for part in parts for name in (*TABLES[2:], *BACKWARD_TABLES)]
        modes = [(vars(part), "training") for part in parts]
        tables = [table for table in tables if isinstance(table, dict)]  # TorchScript has others.
        guard = Guard([*tables, *GLOBAL_HOOKS], entries=modes)
        return _Refused(reason, guard, torch.is_grad_enabled())


def _is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _has_saved_tensor_hooks() -> bool:
    """PyTorch's only public way to tell is that it refuses to disable them."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            return False
    except RuntimeError:
        return True


def _modes() -> tuple[Any, ...]:
    """What layers ask of PyTorch. A synchronised norm has no peers before there is a group."""
    kinds = ("cpu", "cuda") if is_any_autocast_enabled() else ()
    autocast = [torch.is_autocast_enabled(x) and torch.get_autocast_dtype(x) for x in kinds]
    has_group = distributed.is_available() and distributed.is_initialized()
    return torch.is_grad_enabled(), torch.get_default_dtype(), has_group, *autocast


def _obstacle(module: nn.Module) -> str | None:
    """What rules a graph out, and is known without a recording."""
    if any(GLOBAL_HOOKS):
        return "all modules have a global hook"
    hooks = *TABLES[3:], *(BACKWARD_TABLES if torch.is_grad_enabled() else ())
    for name, part in module.named_modules():
        if part is not module and any(vars(part)[table] for table in hooks):
            return f"{name} has a hook"
        if type(part).__module__.startswith(WRAPPERS):
            return f"{name} is a {type(part).__name__}"
    return None


def _program(module: nn.Module, forward: Callable[..., Any], given: Outline) -> Program:
    like = _features_like(module, given)
    dtype, kind = like.dtype, like.device.type
    if torch.is_autocast_enabled(kind) and dtype is not torch.float64:
        dtype = torch.get_autocast_dtype(kind)
    frozen = Constants(module)
    rehearsal = rehearse(module, forward, given, dtype)
    _check_pays(rehearsal.graph, len(given.steps))
    return Program(rehearsal, len(given.steps), like.device, frozen)


def _features_like(module: nn.Module, given: Outline) -> Tensor:
    pairs = zip(given.objects, given.steps, strict=True)
    features = (form.features(x)[0] for x, (form, _, _) in pairs if form.features is not None)
    weights = (x for x in module.parameters() if x.dim() > 1)
    for x in (*features, *weights):
        if isinstance(x, Tensor) and x.is_floating_point():
            return x
    raise Refusal("it has no sparse convolution")


def _check_pays(graph: Graph, objects: int) -> None:
    nodes = graph.nodes()
    if not any("conv" in x.op for x in nodes):
        raise Refusal("it has no sparse convolution")
    if objects > _OBJECTS_PER_LAYER * sum(x.is_features for x in nodes):
        raise Refusal("its arguments take longer to read than its few layers take to start")
    if (product := next((x for x in nodes if x.op == "matmul"), None)) is not None:
        raise Refusal(f"PyTorch is quicker at its product of matrices, {product.where}")


def _reason_for(error: Exception) -> str:
    text = str(error).removeprefix("[export] ").replace("[model] ", "a graph ")
    return text.replace("a model file cannot", "a graph cannot")
