"""A model's array operators against PyTorch, on random shapes, strides and types."""

import random

import pytest

torch = pytest.importorskip("torch")

from array_graphs import FLOATS, INTEGERS, Graph, name_of  # noqa: E402

TYPES = INTEGERS + FLOATS
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -1, 2, 1e-30, 8388607.5, 3e9, torch.inf, -torch.inf]
UNARY = ["neg", "abs", "sign", "floor", "ceil", "round", "trunc", "isnan", "isfinite"]
TRANSCENDENTAL = ["sqrt", "rsqrt", "exp", "expm1", "log", "log1p"]
TRANSCENDENTAL += ["sin", "cos", "tanh", "sigmoid", "erf"]
BITWISE = {
    "and": torch.bitwise_and,
    "or": torch.bitwise_or,
    "xor": torch.bitwise_xor,
    "shift_left": torch.bitwise_left_shift,
    "shift_right": torch.bitwise_right_shift,
}
DIVISIONS = {
    "floor_div": lambda a, b: torch.div(a, b, rounding_mode="floor"),
    "trunc_div": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    "remainder": torch.remainder,
    "fmod": torch.fmod,
}
BINARY = ["add", "sub", "mul", "div", "pow", "maximum", "minimum", "atan2", "eq", "ne", "lt", "le"]


class Cases(Graph):
    """Many nodes in one graph, each with the result that it should have."""

    def __init__(self):
        super().__init__()
        self.rng, self.expected = random.Random(0), []

    def shape(self, least_rank=0, least=0):
        extents = [max(least, 0), 1, 1, 2, 3, 3, 4, 5, 8]
        shape = self.rng.choices(extents, k=self.rng.randint(least_rank, 4))
        if shape and self.rng.random() < 0.4:
            shape[self.rng.randrange(len(shape))] = self.rng.choice([33, 64, 65, 130])
        return shape

    def values_of(self, shape, dtype, special=True):
        if not dtype.is_floating_point:
            values = torch.randint(-9, 10, shape)
            if special and self.rng.random() < 0.3:
                values *= self.rng.choice([29, 2**27 + 1, 2**59 + 1])
            return values.to(dtype)
        values = (4 * torch.randn(shape, dtype=torch.float64)).round(
            decimals=self.rng.choice([0, 9])
        )
        if special:
            odd = torch.tensor([*SPECIAL, torch.nan])[torch.randint(len(SPECIAL) + 1, shape)]
            values = values.where(torch.rand(shape) < self.rng.choice([0.7, 0.99]), odd)
        return values.to(dtype)

    def view(self, value):
        """A node that gives `value`, often with unusual strides."""
        kind = self.rng.choice(["packed", "permuted", "stepped"]) if value.ndim else "packed"
        if kind == "permuted":
            order = self.rng.sample(range(value.ndim), value.ndim)
            back = [order.index(axis) for axis in range(value.ndim)]
            return self.permute(value.permute(order).contiguous(), axes=back)
        if kind == "stepped":
            axis = self.rng.randrange(value.ndim)
            return self.slice(
                value.repeat_interleave(2, axis), axis=axis, bounds=[1, 2**62], step=2
            )
        return self.input(value)

    def operand(self, shape, types=TYPES, special=True):
        value = self.values_of(shape, self.rng.choice(types), special)
        return self.view(value), value

    def broadcast_operand(self, shape, types=TYPES):
        kept = shape[self.rng.randint(0, len(shape)) * self.rng.randint(0, 1) :]
        return self.operand([n if self.rng.random() < 0.7 else 1 for n in kept], types)

    def expect(self, name, value, ulps=0):
        self.expected.append(
            (name, value.to(torch.uint8) if value.dtype == torch.bool else value, ulps)
        )


@pytest.fixture
def cases(on_torch, tmp_path):
    """Its `verify` runs the graph."""
    cases = Cases()

    def verify():
        names = [name for name, _, _ in cases.expected]
        results = cases.run(tmp_path, on_torch.device, *names)
        for got, (name, value, ulps) in zip(results, cases.expected, strict=True):
            error = ulps * torch.finfo(value.dtype).eps if value.is_floating_point() else 0
            scale = (
                value.nan_to_num(0, 0, 0).abs().median().item() if error and value.numel() else 0
            )
            node = cases.nodes[int(name[1:])]
            torch.testing.assert_close(
                got,
                value,
                rtol=error,
                atol=error * scale,
                equal_nan=True,
                msg=lambda text, node=node: f"{node}: {text}",
            )

    cases.verify = verify
    return cases


def in_float32(function, *operands):
    """PyTorch's types, with half types computed in float32 as on its GPUs."""
    dtype = torch.result_type(operands[0], operands[-1])
    if dtype not in (torch.float16, torch.bfloat16):
        return function(*(x.to(dtype) for x in operands))
    is_test = function in (torch.eq, torch.ne, torch.lt, torch.le)
    result = function(*((x.to(dtype) if x.ndim or is_test else x).float() for x in operands))
    return result.to(dtype) if result.is_floating_point() else result


def test_functions_of_one_operand(cases):
    for function in UNARY + TRANSCENDENTAL:
        for dtype in TYPES:
            name, x = cases.operand(cases.shape(), [dtype])
            expected = in_float32(getattr(torch, function), x)
            ulps = 4 if function in TRANSCENDENTAL else 0
            cases.expect(cases.elementwise(name, function=function), expected, ulps)
    cases.verify()


def test_float32_functions_hold_at_every_magnitude(cases):
    x = torch.logspace(-44, 38, 2001, dtype=torch.float64)
    x = torch.cat([x, torch.linspace(0, 110, 1000), torch.tensor([torch.inf, torch.nan])])
    x = torch.cat([x, -x]).float()
    for function in UNARY + TRANSCENDENTAL:
        answer = getattr(torch, function)(x.double())
        cases.expect(
            cases.elementwise(x, function=function),
            answer.float() if answer.is_floating_point() else answer,
            4 * (function in TRANSCENDENTAL),
        )
    for divisor in torch.tensor([0.05, -0.1, 3, 1e-40, 1e30]):
        rest = torch.fmod(x.double(), divisor.double()).float()
        cases.expect(cases.elementwise(x, divisor, function="fmod"), rest)
    edges = 0.05 * torch.arange(-3000, 3000)
    for function, answer in (("div", torch.div), ("floor_div", DIVISIONS["floor_div"])):
        size = torch.tensor([0.05])
        cases.expect(cases.elementwise(edges, size, function=function), answer(edges, size))
    cases.verify()


def test_functions_of_two_operands_broadcast_and_promote(cases):
    functions = {name: getattr(torch, name) for name in BINARY} | DIVISIONS | BITWISE
    for function, answer in functions.items():
        for _ in range(20):
            shape, types = cases.shape(), INTEGERS if function in BITWISE else TYPES
            (lhs, a), (rhs, b) = (cases.broadcast_operand(shape, types) for _ in range(2))
            dtype = torch.result_type(a, b)
            if function in DIVISIONS and not dtype.is_floating_point:
                is_zero = b.to(dtype) == 0
                expected = answer(a.to(dtype), b.to(dtype).masked_fill(is_zero, 1))
                expected = expected.masked_fill(is_zero, 0)
            elif function in ("fmod", "remainder"):  # PyTorch's vectors overflow on the way.
                expected = in_float32(
                    lambda a, b, f=answer: f(a.double(), b.double()).to(a.dtype), a, b
                )
            else:
                expected = in_float32(answer, a, b)
            ulps = 4 if function in ("pow", "atan2") else 0
            cases.expect(cases.elementwise(lhs, rhs, function=function), expected, ulps)
    cases.verify()


def test_where_takes_a_condition_of_any_type(cases):
    for _ in range(40):
        shape = cases.shape()
        names, (condition, a, b) = zip(
            *(cases.broadcast_operand(shape) for _ in range(3)), strict=True
        )
        dtype = torch.result_type(a, b)
        expected = torch.where(condition != 0, a.to(dtype), b.to(dtype))
        cases.expect(cases.elementwise(*names, function="where"), expected)
    cases.verify()


def test_the_least_integer_divided_by_minus_one_wraps(cases):
    for dtype in (torch.int32, torch.int64):
        least, divisor = torch.tensor([torch.iinfo(dtype).min], dtype=dtype), torch.tensor(-1)
        for function in DIVISIONS:
            expected = least if function.endswith("div") else 0 * least
            cases.expect(cases.elementwise(least, divisor, function=function), expected)
    cases.verify()


def test_a_cast_from_floats_truncates_and_saturates(cases):
    for source in TYPES:
        for target in TYPES:
            name, x = cases.operand([7, 40], [source])
            expected = x.to(target)
            if source in FLOATS and target in INTEGERS:
                info, numbers = torch.iinfo(target), x.double().nan_to_num(-1e30).flatten().tolist()
                whole = [min(max(int(number), info.min), info.max) for number in numbers]
                expected = torch.tensor(whole, dtype=target).reshape(x.shape)
            cases.expect(cases.cast(name, dtype=name_of(target)), expected)
    cases.verify()


def test_chains_of_views(cases):
    rng = cases.rng
    for _ in range(60):
        name, x = cases.operand(cases.shape(least_rank=1))
        for _ in range(4):
            axis = rng.randrange(x.ndim)
            match rng.choice(["permute", "slice", "expand", "split", "merge"]):
                case "permute":
                    axes = rng.sample(range(x.ndim), x.ndim)
                    name, x = cases.permute(name, axes=axes), x.permute(axes)
                case "slice":
                    start, stop, step = (
                        rng.randint(-9, 1),
                        rng.choice([-1, 2, 99]),
                        rng.randint(1, 3),
                    )
                    name = cases.slice(
                        name, torch.tensor(stop), axis=axis, bounds=[start, None], step=step
                    )
                    x = x[(slice(None),) * axis + (slice(start, stop, step),)]
                case "expand":
                    x = x.expand(2, *(3 if n == 1 else n for n in x.shape))
                    name = cases.expand(name, shape=x.shape)
                case "split":
                    factor = next(n for n in (4, 3, 2, 1) if x.shape[axis] % n == 0)
                    x = x.unflatten(axis, (x.shape[axis] // factor, factor))
                    name = cases.reshape(name, shape=x.shape)
                case "merge":
                    x = x.flatten(axis, min(axis + 1, x.ndim - 1))
                    shape = [-1 if i == axis and x.numel() else n for i, n in enumerate(x.shape)]
                    name = cases.reshape(name, shape=shape)
            cases.expect(name, x)
    cases.verify()


def test_concat_size_and_arange(cases):
    for _ in range(40):
        shape = cases.shape(least_rank=1)
        axis = cases.rng.randrange(len(shape))
        shapes = [[*shape[:axis], n, *shape[axis + 1 :]] for n in cases.rng.sample(range(5), 2)]
        names, parts = zip(*map(cases.operand, shapes), strict=True)
        name, joined = cases.concat(*names, axis=axis), torch.cat(parts, axis)
        cases.expect(name, joined)
        positions = cases.arange(cases.size(name, axis=axis), shape=[99, None])
        cases.expect(positions, torch.arange(99 * joined.shape[axis]).view(99, joined.shape[axis]))
    cases.verify()


def test_reductions_and_scans(cases):
    for shape in [*(cases.shape(least_rank=1) for _ in range(60)), [9000], [5000, 9], [2, 4097, 2]]:
        name, x = cases.operand(shape)
        axis = shape.index(max(shape)) if max(shape) > 999 else cases.rng.randrange(x.ndim)
        for function in ("max", "min", "argmax", "argmin") if shape[axis] else ():
            answer = getattr(torch, function if "arg" in function else f"a{function}")
            cases.expect(cases.reduce(name, function=function, axis=axis), answer(x, axis))
        cases.expect(cases.scan(name, function="max", axis=axis), x.cummax(axis).values)

        # Sums of such values do not cancel, and products stay near 1.
        x = (1 + torch.randn(shape) / 300).to(x.dtype) if x.is_floating_point() else x
        name, wide = cases.view(x), x.double() if x.is_floating_point() else x
        dtype = x.dtype if x.is_floating_point() else torch.int64
        ulps = 1 if dtype.itemsize == 2 else 64
        cases.expect(cases.reduce(name, function="sum", axis=axis), wide.sum(axis).to(dtype), ulps)
        cases.expect(
            cases.reduce(name, function="prod", axis=axis), wide.prod(axis).to(dtype), ulps
        )
        cases.expect(cases.scan(name, function="sum", axis=axis), wide.cumsum(axis).to(dtype), ulps)
    cases.verify()


def test_argsort_is_stable_in_both_directions(cases):
    for shape in [*(cases.shape(least_rank=1) for _ in range(50)), *[[5000]] * 10, [700, 9]]:
        name, x = cases.operand(shape)
        axis = cases.rng.randrange(x.ndim)
        for descending in (False, True):
            expected = x.argsort(dim=axis, descending=descending, stable=True)
            cases.expect(cases.argsort(name, axis=axis, descending=descending), expected)
    cases.verify()


def test_nonzero_and_searchsorted(cases):
    for count in [0, 1, 2, 7, 511, 512, 513, 3000] * 4:
        name, x = cases.operand([count])
        cases.expect(cases.nonzero(name), x.nonzero()[:, 0])
        known, queries = x.sort().values, cases.values_of(cases.shape(), x.dtype)
        for side in ("left", "right"):
            expected = known.double().numpy() if x.is_floating_point() else known.numpy()
            wanted = queries.double().numpy() if x.is_floating_point() else queries.numpy()
            found = cases.searchsorted(cases.view(known), cases.view(queries), side=side)
            cases.expect(found, torch.tensor(expected.searchsorted(wanted, side)))
    cases.verify()


def test_take_and_scatter(cases):
    combiners = {"replace": lambda _, b: b, "sum": torch.add, "prod": torch.mul}
    combiners |= {"max": torch.maximum, "min": torch.minimum}
    for _ in range(50):
        rows, row = cases.rng.choice([1, 4, 30]), cases.shape()[:2]
        name, x = cases.operand([rows, *row])
        index = torch.randint(-rows, rows, cases.shape()[:2], dtype=cases.rng.choice(INTEGERS[1:]))
        cases.expect(cases.take(name, cases.view(index)), x[index])

        index = index.flatten()[:40]
        given, values = cases.operand([len(index), *row], [x.dtype])
        for function, combine in combiners.items():
            expected = x.float() if x.dtype.itemsize == 2 else x.clone()
            for target, value in zip(index.tolist(), values.to(expected.dtype), strict=True):
                expected[target] = combine(expected[target], value)
            cases.expect(cases.scatter(name, index, given, function=function), expected.to(x.dtype))
    cases.verify()


def test_matmul(cases):
    for _ in range(40):
        leading, dtype = cases.shape()[:1], cases.rng.choice(TYPES)
        m, k, n = cases.rng.choices([0, 1, 2, 3, 7, 8, 17, 45, 70], k=3)
        # Small whole numbers have the same sum in any order.
        a, b = torch.randint(10, (*leading, m, k)), torch.randint(10, (*leading, k, n))
        product = cases.matmul(cases.view(a.to(dtype)), cases.view(b.to(dtype)))
        cases.expect(product, (a @ b).to(dtype))
    cases.verify()


def test_arrays_that_take_several_tasks(cases):
    x, index = torch.randn(9000, 8, 3), torch.randint(700, (9000,))
    cases.expect(cases.elementwise(x, x[:, :1], function="sub"), x - x[:, :1])
    grid = cases.expand(cases.constant(value=0, dtype="float32"), shape=[700, 8, 3])
    peaks = torch.zeros(700, 8, 3).scatter_reduce(0, index[:, None, None].expand_as(x), x, "amax")
    cases.expect(cases.scatter(grid, index, x, function="max"), peaks)
    cases.expect(cases.take(x, index), x[index])
    cases.expect(cases.permute(x, axes=[2, 1, 0]), x.permute(2, 1, 0))
    planes = torch.randn(2, 300, 7, 70)
    cases.expect(cases.permute(planes, axes=[0, 3, 1, 2]), planes.permute(0, 3, 1, 2))
    a, b = torch.randint(9, (2, 205, 300)).float(), torch.randint(9, (2, 300, 75)).float()
    cases.expect(cases.matmul(a, b), a @ b)
    cases.expect(cases.reduce(x, function="argmax", axis=1), x.argmax(1))
    cases.verify()
