"""The two sparse products, each of which is the other's derivative."""

from typing import Any, ClassVar, NamedTuple

from voxlace._primitives.base import Flags, PerOperand, Primitive, Spec
from voxlace._primitives.sparse_patterns import Compressed, Indices, compress
from voxlace._primitives.sparse_values import PATTERN, as_gradient, batch_of
from voxlace._types import Array, dtype_name

_PATTERN_AND_TRANSPOSE = (*(f"back_{name}" for name in PATTERN), *PATTERN)


class Directions(NamedTuple):
    """A pattern and, where a gradient will want it, its transpose."""

    forward: Compressed
    back: Compressed | None

    @staticmethod
    def of(arguments: tuple[Any, ...]) -> "Directions":
        forward = Compressed(*arguments[5:12])
        if arguments[0] is None:
            return Directions(forward, None)
        return Directions(
            forward, Compressed._make((*arguments[:5], forward.width, forward.height))
        )

    def arguments(self, dtype: str | None = None) -> tuple[Any, ...]:
        """All that a product takes after its first two operands."""
        return *((None,) * 5 if self.back is None else tuple(self.back)[:5]), *self.forward, dtype

    def reversed(self) -> "Directions":
        return Directions(self.back or _transposed(self.forward), self.forward)

    @property
    def sizes(self) -> Compressed:
        return self.forward


class Entries(NamedTuple):
    """One pattern, or its transpose, for products that take the entries as they lie."""

    indices: Indices
    transposed: bool

    @staticmethod
    def of(arguments: tuple[Any, ...]) -> "Entries":
        return Entries(Indices(*arguments[:-1]), arguments[-1])

    def arguments(self) -> tuple[Any, ...]:
        return *self.indices, self.transposed

    def reversed(self) -> "Entries":
        return Entries(self.indices, not self.transposed)

    @property
    def sizes(self) -> Compressed:
        _, cols, _, _, _, height, width = self.indices
        shape = (width, height) if self.transposed else (height, width)
        return Compressed(None, cols, None, None, None, *shape)


def _transposed(rows: Compressed) -> Compressed:
    """For a gradient that nobody foresaw."""
    (blocks,) = rows.blocks or (1,)
    sizes = blocks * rows.height, blocks * rows.width
    csr = Indices(rows.indptr, rows.indices, None, None, "csr", *sizes)
    indptr, indices, perm = compress(None, *csr, True)
    if rows.perm is not None:
        perm = rows.perm.reshape(-1)[perm].reshape(rows.perm.shape)
    return Compressed(indptr, indices, perm, None, rows.faults, rows.width, rows.height)


def promoted(left: object, right: object) -> Any:
    """The narrowest type that holds both. An integer type takes the other's."""
    names = {str(dtype_name(left)), str(dtype_name(right))}
    names = {name for name in names if not name.startswith(("int", "uint", "bool"))}
    if len(names) < 2:
        return names.pop() if names else dtype_name(left)
    is_double = bool(names & {"float64", "complex128"})
    if names & {"complex64", "complex128"}:
        return "complex128" if is_double else "complex64"
    return "float64" if is_double else "float32"


class Product(Primitive):
    """Takes two arrays, and then the `arguments` of a `form` of the pattern."""

    form: ClassVar[type[Directions] | type[Entries]] = Directions
    partner: "Product"
    """The other product on that form."""

    def has_one_pattern(self, batched: Flags, rest: tuple[Any, ...]) -> bool:
        return not any(batched[2:]) and not self.form.of(rest).sizes.blocks

    def result_dtype(self, left: Array, right: Array, rest: tuple[Any, ...]) -> Any:
        requested = rest[-1] if "compute_dtype" in self.options else None
        return requested or (
            left.dtype if left.dtype == right.dtype else promoted(left.dtype, right.dtype)
        )


class Multiply(Product):
    reads: ClassVar[tuple[str, ...]] = ("values", "x", *_PATTERN_AND_TRANSPOSE)
    linear = ("values", "x")

    def result(self, _: None, values: Array, x: Array, *rest: Any) -> Spec:
        rows = self.form.of(rest).sizes
        shape = (*batch_of(rows, (values, 1), (x, 2)), rows.height, *x.shape[1:][-1:])
        return Spec(shape, self.result_dtype(values, x, rest))

    def vjp(self, needs: Flags, grad: Array, _: None, *arguments: Any) -> PerOperand:
        values, x = arguments[1:3]
        pattern = self.form.of(arguments[3:])
        is_vector = len(x.shape) == 1
        if is_vector:
            grad = grad[..., None]
        of_values = of_x = None
        if needs[0]:
            matrix = x[:, None] if is_vector else x
            of_values = as_gradient(self.partner(None, grad, matrix, *pattern.arguments()), values)
        if needs[1]:
            of_x = self(None, values, grad, *pattern.reversed().arguments())
            of_x = as_gradient(of_x[..., 0] if is_vector else of_x, x)
        return of_values, of_x, *[None] * len(self.operands[2:])

    def batch(self, size: int, batched: Flags, _: None, values: Array, x: Array, *rest: Any) -> Any:
        x_rank = x.ndim - batched[1]
        if not self.has_one_pattern(batched, rest) or values.ndim - batched[0] > 1 or x_rank > 2:
            return None
        if x_rank == 2 or not batched[1]:
            return self(None, values, x, *rest)
        if batched[0]:
            return self(None, values, x[..., None], *rest)[..., 0]
        return self(None, values, x.swapaxes(0, 1), *rest).swapaxes(0, 1)


class Sample(Product):
    reads: ClassVar[tuple[str, ...]] = ("x", "y", *_PATTERN_AND_TRANSPOSE)
    linear = ("x", "y")

    def result(self, _: None, x: Array, y: Array, *rest: Any) -> Spec:
        rows = self.form.of(rest).sizes
        return Spec((*batch_of(rows, (x, 2), (y, 2)), rows.nnz), self.result_dtype(x, y, rest))

    def vjp(self, needs: Flags, grad: Array, _: None, *arguments: Any) -> PerOperand:
        x, y = arguments[1:3]
        pattern = self.form.of(arguments[3:])
        of_x = of_y = None
        if needs[0]:
            of_x = as_gradient(self.partner(None, grad, y, *pattern.arguments()), x)
        if needs[1]:
            of_y = as_gradient(self.partner(None, grad, x, *pattern.reversed().arguments()), y)
        return of_x, of_y, *[None] * len(self.operands[2:])

    def batch(self, size: int, batched: Flags, _: None, x: Array, y: Array, *rest: Any) -> Any:
        are_matrices = x.ndim - batched[0] == 2 == y.ndim - batched[1]
        if are_matrices and self.has_one_pattern(batched, rest):
            return self(None, x, y, *rest)
        return None


class MultiplyEntries(Multiply):
    form = Entries
    reads = ("values", "x", *Indices._fields[:4])


class SampleEntries(Sample):
    form = Entries
    reads = ("x", "y", *Indices._fields[:4])


multiply = Multiply("sparse_multiply")
sample = Sample("sparse_sample")
multiply.partner, sample.partner = sample, multiply

multiply_entries = MultiplyEntries("sparse_multiply_entries")
sample_entries = SampleEntries("sparse_sample_entries")
multiply_entries.partner, sample_entries.partner = sample_entries, multiply_entries
