"""Each of PyTorch's functions gives the same in a model file, on any count of rows."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import voxlace as vl
import voxlace.torch as vt

TABLE = torch.linspace(-1, 1, 24).view(6, 4)
ENCODER = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval().requires_grad_(False)


def written(x, i):
    y = x.clone()
    column, corner = y[:, 1], y.T[2:, :3]
    y[:, 1:] *= 2
    column += 1
    corner.zero_()
    y[i[:2]] = y[:2] + 1
    return y, column, corner


def into_a_constant(x, i):
    totals = torch.zeros(3, 4)
    row = totals[1]
    totals[1] = x.sum(0)
    totals[2:].add_(row)
    return totals, row


def masked(x, i):
    y, mask = x.clone(), torch.zeros(len(x), dtype=torch.bool)
    mask[i] = True
    y[y > 1] = 1
    y[mask] = -x[mask]
    y[~mask, 2] = 7
    return y, mask


def grid(x, i):
    dense, places = x.new_zeros(2, 4, len(x), 6), torch.arange(len(x))
    dense[i % 2, :, places, i] = x
    return dense, dense[i % 2, :, places], dense[..., places, i]


def mean_by_index(x, i):
    """As the packages for scatters write it."""
    size = list(x.size())
    size[0] = int(i.max()) + 1
    total = torch.zeros(size).scatter_add_(0, i.unsqueeze(-1).expand(x.size()), x)
    count = torch.zeros(size[0]).scatter_add_(0, i, torch.ones(i.size()))
    count[count < 1] = 1
    return total.true_divide_(count[:, None])


def sizes(x, i):
    rows = len(x)
    kept = int(min(rows, rows * 0.3 + 1))
    return (
        x[: rows // 2] / rows,
        x[:, 0].topk(kept).values,
        torch.arange(2, x.size(0), 3),
        torch.full((max(rows - 50, 1), 2), rows % 7),
        x.new_ones(math.ceil(rows / 8), -rows % 4),
        torch.tensor([rows, x.numel(), 3]),
        x * float(i.max()),
        rows,
    )


def reduced_by_index(x, i):
    index = i[:, None].expand_as(x)
    return [
        TABLE.scatter_reduce(0, index, x, how, include_self=own)
        for how in ("sum", "mean", "amax", "amin")
        for own in (False, True)
    ]


def each(*names):
    return lambda x, i: [getattr(F, name, None)(x) for name in names]


FUNCTIONS = {
    "arithmetic": lambda x, i: (1 - x, 2 / x, x**3, 2**x, -x % 0.3, x.sub(x[0], alpha=2), x // 0.4),
    "integers": lambda x, i: (i / 4, i // -4, i % 4, (i << 2) ^ 5, ~i & 3, i * 0.5, i.int() + i),
    "rounding": lambda x, i: (x.floor().int(), x.ceil(), (4 * x).round(), x.long(), x.frac()),
    "smooth": lambda x, i: (x.abs().sqrt().log1p(), x.exp().log2(), x.sin() * x.cos(), x.erf()),
    "tests": lambda x, i: ((x > 0) & (x <= 1), (i == 2) | (i >= 4), (x != 0).logical_not()),
    "choices": lambda x, i: (x.clamp(-1, 0.5), x.where(x > 0, 2), x.masked_fill(x < 0, 1)),
    "not finite": lambda x, i: (x.log().nan_to_num(), x.log().isnan(), (x / 0).isinf()),
    "activations": each("relu", "elu", "selu", "celu", "gelu", "silu", "mish", "softplus"),
    "more activations": each("relu6", "hardtanh", "hardswish", "leaky_relu", "logsigmoid"),
    "reshaping": lambda x, i: (x.view(-1, 2, 2).permute(2, 0, 1).flatten(1), x.T.reshape(-1)),
    "axes": lambda x, i: (x[:, None, :1].squeeze(), x.unflatten(1, (2, 2)).movedim(0, -1)),
    "copies": lambda x, i: (x.repeat(2, 3), x[:1].expand(len(x), -1), x.repeat_interleave(2, 1)),
    "joining": lambda x, i: (
        torch.cat([x, TABLE]),
        torch.stack([i, -i], 1),
        F.pad(x, (1, -1, 0, 2)),
    ),
    "splitting": lambda x, i: (*x.split([1, 3], 1), *x.chunk(2), *x.unbind(1), x.narrow(0, -3, 2)),
    "slices": lambda x, i: (x[1::3, -2:], x[-1], x[..., 0], x[:, [3, 0]], x[:-2], x[i[0]]),
    "gathers": lambda x, i: (x[i], TABLE[i], x[i, i % 4], x[x[:, 0] > 0], x[x > 1], x[i[:, None]]),
    "along": lambda x, i: (x.gather(1, i[:, None] % 4), x.index_select(1, i % 4), F.one_hot(i, 6)),
    "orders": lambda x, i: (x.flip(0, 1), x.roll(2, 0), x.roll(-1), i.diff(prepend=i[:1])),
    "scatters": lambda x, i: (TABLE.index_add(0, i, x), x.scatter(1, i[:, None] % 4, 9.0)),
    "sums": lambda x, i: (x.sum(), x.mean(0), x.var(1), x.std(), x.prod(1, True), (x > 0).sum(0)),
    "extremes": lambda x, i: (*x.max(0), *x.min(1, True), x.amax((0, 1)), x.argmin(), *i.aminmax()),
    "logic": lambda x, i: ((x > 2).any(1), (x > -2).all(0), x.relu().count_nonzero()),
    "running": lambda x, i: (x.cumsum(0), (i > 2).cumsum(0), *i.cummax(0), x.logsumexp(1)),
    "sorting": lambda x, i: (*x.sort(0, True), i.argsort(stable=True), *x.topk(2, largest=False)),
    "searching": lambda x, i: (
        torch.bucketize(x, TABLE.view(-1)),
        torch.isin(i, i[:2]),
        i.nonzero(),
    ),
    "distinct": lambda x, i: x.round().unique(dim=0, return_inverse=True, return_counts=True),
    "runs": lambda x, i: (*i.unique_consecutive(return_counts=True), i.unique(), i.bincount()),
    "repeats": lambda x, i: (x.repeat_interleave(i, dim=0), torch.repeat_interleave(i)),
    "products": lambda x, i: (x @ TABLE.T, x.T @ x, x @ x[0], torch.einsum("nc,nd->cd", x, x)),
    "lengths": lambda x, i: (
        x.norm(dim=1),
        x.norm(1, 0),
        F.normalize(x),
        torch.cdist(x[:9], TABLE),
    ),
    "norms": lambda x, i: (
        F.layer_norm(x, [4]),
        F.group_norm(x, 1),
        F.batch_norm(x, None, None, training=True),
    ),
    "softmax": lambda x, i: (x.softmax(0), F.log_softmax(x, 1), F.embedding(i, TABLE)),
    "attention": lambda x, i: F.scaled_dot_product_attention(x[None], x[None], x[None]),
    "heads": lambda x, i: ENCODER(x[None]),
    "pooling": lambda x, i: (
        F.max_pool1d(x[:, None], 4),
        F.adaptive_avg_pool1d(x.T[None], 1),
        F.instance_norm(x.T[None]),
    ),
    "geometry": lambda x, i: (torch.cross(x[:, :3], x[:, 1:], dim=1), x.atan(), x.tanh().acos()),
    "grids": lambda x, i: (
        *torch.meshgrid(i[:5], torch.arange(len(i)), indexing="xy"),
        torch.linspace(0, 1, len(x)),
        torch.eye(len(x))[:5],
    ),
    "reshaped in place": lambda x, i: (x.clone().unsqueeze_(1).add_(1), x.clone().t_()),
    "numbers": lambda x, i: (
        *divmod(len(x), 7),
        len(x).bit_length(),
        max(x[0, 0], x[1, 0]).clamp(min=0),
        F.pad(x, (0, 0, 0, 50 - len(x))),
    ),
    "by rows": lambda x, i: (
        TABLE.index_reduce(0, i, x, "amax", include_self=False),
        x.take_along_dim(i[:, None] % 4, 1),
    ),
    "far away": lambda x, i: F.linear(x.double() + 5e6, torch.tensor([[1.0, -1, 0, 0]]).double()),
    "conv1d": lambda x, i: F.conv1d(x[:, None], TABLE[:2, None, :3], TABLE[0, :2], 2, 1),
    **{f.__name__: f for f in (written, into_a_constant, masked, grid, mean_by_index, sizes)},
    "reduced_by_index": reduced_by_index,
}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, i):
        result = self.function(x, i)
        return result if isinstance(result, tuple | list) else (result, x)


def inputs(rows):
    generator = torch.Generator().manual_seed(rows)
    return torch.randn(rows, 4, generator=generator), torch.randint(6, (rows,), generator=generator)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_file_gives_what_pytorch_does(tmp_path, device, name):
    net = Function(FUNCTIONS[name])
    vt.export(net, tmp_path / "net", inputs=inputs(100))
    model = vl.load(tmp_path / "net")
    for rows in 10, 1000:
        got = model(*(x.to(device) for x in inputs(rows))).values()
        for found, expected in zip(got, map(torch.as_tensor, net(*inputs(rows))), strict=True):
            assert found.dtype is (torch.uint8 if expected.dtype is torch.bool else expected.dtype)
            assert_close(found.cpu().to(expected), expected, atol=1e-3, rtol=1e-4)
