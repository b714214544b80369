"""MinkowskiEngine's rules, cell by cell, on dictionaries from finest-level coordinates to rows."""

import math
from dataclasses import dataclass

import numpy as np
import torch


@dataclass
class Level:
    rows: dict
    stride: tuple
    name: object = ""


def offsets(size, dilation, cross=False):
    """In the order of the kernel's first index."""
    dims = len(size)
    if cross:
        arms = [
            np.eye(dims, dtype=int)[axis] * (i + 1 if i < k // 2 else i - (k - 1))
            for axis, k in enumerate(size)
            for i in range(k - 1)
        ]
        return np.array([np.zeros(dims, int), *arms]) * dilation
    digits = np.stack(np.unravel_index(np.arange(math.prod(size)), size, order="F"), axis=1)
    return (digits - [k // 2 * (k % 2) for k in size]) * dilation


def moved(cell, shift):
    return (cell[0], *(np.array(cell[1:]) + shift).tolist())


def parent(cell, stride):
    return (cell[0], *(np.array(cell[1:]) // stride * stride).tolist())


class Model:
    """Remembers sets by stride and name, as a coordinate manager does."""

    def __init__(self, level):
        self.sets = {(level.stride, ""): list(level.rows)}

    def edges(self, x, size, stride, dilation, *, cross, transposed, expand, pooling):
        """The output level without features, and for each of its cells the (tap, input row)s."""
        out_stride = np.array(x.stride) // stride if transposed else np.array(x.stride) * stride
        taps = offsets(size, dilation, cross) * (out_stride if transposed else x.stride)
        out_stride = tuple(out_stride.tolist())
        name = "" if transposed or expand else x.name
        if expand and (out_stride, name) in self.sets:
            name = object()
        if (out_stride, name) not in self.sets:
            if transposed or expand:
                reached = {moved(cell, tap) for cell in x.rows for tap in taps}
                cells = {cell for cell in reached if transposed or parent(cell, out_stride) == cell}
            else:
                cells = {parent(cell, out_stride) for cell in x.rows}
            self.sets[out_stride, name] = sorted(cells)

        def read(cell):
            if pooling and size == stride and transposed:
                return [(0, parent(cell, x.stride))]
            if pooling and size == stride:
                return [(0, child) for child in x.rows if parent(child, out_stride) == cell]
            return [(i, moved(cell, -tap if transposed else tap)) for i, tap in enumerate(taps)]

        edges = {
            cell: [(tap, x.rows[source]) for tap, source in read(cell) if source in x.rows]
            for cell in self.sets[out_stride, name]
        }
        return Level({}, out_stride, name), edges


def combine(kind, edges, layer, channels):
    """One output row."""
    zero = torch.zeros(channels, dtype=torch.float64)
    if "Convolution" in kind:
        kernel = layer.kernel.cpu()
        apply = torch.mul if "Channelwise" in kind else torch.matmul
        return sum((apply(row, kernel[tap]) for tap, row in edges), zero + layer.bias[0].cpu())
    rows = torch.stack([row for _, row in edges] or [zero])
    return {"AvgPooling": rows.mean, "MaxPooling": rows.amax}.get(kind, rows.sum)(0)
