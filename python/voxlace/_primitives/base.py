"""What a primitive is. A front end binds all of them to its framework with one piece of code."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

from voxlace import _core
from voxlace._adapters import _by_type, adapter_of
from voxlace._sets import PlacedSet
from voxlace._types import Array

Flags: TypeAlias = tuple[bool, ...]
"""One for each operand."""
PerOperand: TypeAlias = tuple[Array | None, ...]

TABLE: dict[str, "Primitive"] = {}


class Spec(NamedTuple):
    """An array without its values. `dtype` is a name, or the framework's own type."""

    shape: tuple[int, ...]
    dtype: Any


class Relation(Protocol):
    """What primitives read of a `KernelRelation`, or of a framework's stand-in for one."""

    _output: PlacedSet

    @property
    def T(self) -> "Relation": ...
    @property
    def n_in(self) -> int: ...
    @property
    def n_out(self) -> int: ...
    @property
    def n_kernels(self) -> int: ...
    def _in_use(self) -> _core.KernelRelation: ...


_TOPOLOGIES = {"relation": Relation, "set": PlacedSet, "row_map": _core.RowMap, "none": None}


class Primitive:
    """The rules for an entry of src/primitives. Making one adds it to `TABLE`.

    Its arguments are positional: a topology, then `operands`, then `options`. Every rule takes the
    same ones after its own. Rules are written in primitives, array operators and the adapter's
    arithmetic, so they can be differentiated again. They never conjugate, and read only the sizes
    of a topology and its transpose, since a tracing framework passes a stand-in.
    """

    linear: ClassVar[tuple[str, ...]] = ()
    """The operands for which `vjp` is the transpose, and so does not read that operand's values."""
    reads: ClassVar[tuple[str, ...]] = ()
    """What `jvp` and `vjp` read: operands and "result". The rest may be Specs, or no result."""

    result: Callable[..., Any]
    """The Spec of each result. Operands may be Specs."""

    def __init__(self, name: str) -> None:
        signature = _core.Signature.of(name)
        self.name = name
        self.topology: type | None = _TOPOLOGIES[signature.topology]
        """The class of the first argument, which has no derivative. With None, that is None."""
        self.operands: tuple[str, ...] = tuple(signature.operands)
        """Arrays. The first picks the framework; later ones may be None."""
        self.options: dict[str, Any] = signature.options
        """Static values, with their types: bool, int, float, str, or one of them `| None`."""
        self.results = signature.results
        """Several come as a tuple, of which only the first has a derivative."""
        self.is_node = signature.is_node
        """Whether a model file has a node of this name, whose attributes are the options."""
        self.is_per_item = signature.is_per_item
        """Whether that node gives a row for each batch item, and not for each cell."""
        self.compute: Callable[..., Any] = getattr(_core, name)
        """The call into C++, which checks the arguments."""

        places = {name: place for place, name in enumerate(self.operands, start=1)}
        self.read_places = tuple(places[name] for name in places if name in self.reads)
        self.unread_places = tuple(places[name] for name in places if name not in self.reads)
        self.end_of_operands = 1 + len(places)
        self.may_expand = type(self).expand is not Primitive.expand
        TABLE[name] = self

    def __call__(self, *arguments: Any) -> Array:
        adapter = _by_type.get(type(arguments[1])) or adapter_of(arguments[1], self.operands[0])
        return adapter.bind(self, arguments)

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"

    def expand(self, *arguments: Any) -> Array | None:
        """The result by way of other primitives, to be differentiated in this one's place.

        None means that `jvp` and `vjp` apply.
        """
        return None

    def jvp(self, tangents: PerOperand, result: Any, *arguments: Any) -> Array:
        """The result's tangent, linear in `tangents`. None is zero, and not all are None.

        As written here, it suits a product: one that is linear in each operand separately.
        """
        return total(
            self(*arguments[:place], tangent, *arguments[place + 1 :])
            for place, tangent in enumerate(tangents, start=1)
            if tangent is not None
        )

    def vjp(self, needs: Flags, grad: Array, result: Any, *arguments: Any) -> PerOperand:
        """The gradient, in its operand's shape and type, for each that `needs` one."""
        raise NotImplementedError(f"[{self.name}] has no gradient")

    def compute_vjp(self, needs: Flags, grad: Array, result: Any, *arguments: Any) -> Any:
        """`vjp` straight from `_core`, for gradients that nothing will transform; or None."""
        return None

    def batch(self, size: int, batched: Flags, *arguments: Any) -> Any:
        """The results of `size` calls along a new first axis, which `batched` operands have too.

        None means that there is no better way than a loop.
        """
        return None


def total(terms: Any) -> Array:
    """The sum of the terms that are not None, with no zero to start from."""
    first, *rest = [term for term in terms if term is not None]
    return sum(rest, first)
