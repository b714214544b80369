"""Clouds and networks on which a halo that is too small shows."""

import json

import numpy as np
from safetensors.numpy import save_file

UTM = np.array([500_000.0, 4_320_978.0, 250.0])


def save_network(path, nodes, output="y", fields=(), seed=0):
    """`nodes` are (name, op, inputs, attributes), after the points p and their fields f. A weight
    is given as its shape, and drawn at random."""
    rng = np.random.default_rng(seed)
    weights, listed = {}, []
    for name, op, inputs, attributes in nodes:
        listed.append({"name": name, "op": op, "inputs": inputs.split(), **attributes})
        if "weight" in attributes:
            weights[name] = rng.normal(size=attributes["weight"]).astype("f4")
            listed[-1]["weight"] = name
    inputs = [{"name": "p", "kind": "points", "dims": 3}]
    if fields:
        inputs.append({"name": "f", "kind": "array", "channels": len(fields), "fields": fields})
    graph = {"inputs": inputs, "nodes": listed, "outputs": [{"name": "out", "value": output}]}
    save_file(weights, path, {"voxlace.version": "1", "voxlace.graph": json.dumps(graph)})
    return path


def layer(taps, **kernel):
    return {"weight": (taps, 3, 3), **kernel}


VOXELS = ("v", "voxelize", "p", {"voxel_size": 0.3, "origin": 0.07, "features": ["offset"]})
BACK = ("y", "devoxelize", "x p", {})
HALVE = {"kernel_size": 2, "stride": 2}
ODD = {"kernel_size": [3, 4, 1], "stride": [2, 3, 1], "padding": [2, -1, 0], "dilation": [2, 1, 1]}

# Each goes from the voxels v to the points' result y.
NETWORKS = {
    "dilated": [("x", "subm_conv", "v", layer(27, kernel_size=3, dilation=[3, 2, 1])), BACK],
    "offsets": [("x", "conv", "v", layer(2, offsets=[[5, 0, 0], [0, -4, 1]])), BACK],
    "padded": [
        ("d", "conv", "v", layer(12, **ODD)),
        ("x", "conv_transpose", "d v", layer(12, **ODD)),
        BACK,
    ],
    "gaps": [
        ("d", "pool", "v", {"stride": 3, "mode": "max", "fill": 2}),
        ("e", "normalized_subm_conv", "d", layer(27, kernel_size=3)),
        ("x", "pool_transpose", "e v", {"kernel_size": 5, "stride": 3}),
        BACK,
    ],
    "trilinear": [
        ("d", "pool", "v", {"kernel_size": 4, "stride": 4, "mode": "avg"}),
        ("x", "trilinear_upsample", "d v", {"stride": 4}),
        BACK,
    ],
    "generated and pruned": [
        ("d", "conv", "v", layer(8, **HALVE)),
        ("g", "conv_transpose", "d", layer(27, kernel_size=3, stride=2)),
        ("m", "greater", "g", {"channel": 0}),
        ("k", "prune_mask", "g m", {}),
        ("j", "add", "k v", {"join": "outer", "lhs_fill": 1}),
        ("s", "subm_conv", "j", layer(27, kernel_size=3)),
        ("x", "reindex", "s v", {}),
        BACK,
    ],
    "reached cells": [
        ("c", "cells", "v", {"to": "reached", "kernel_size": 5, "stride": 2}),
        ("d", "conv", "v c", layer(8, **HALVE)),
        ("e", "subm_conv", "d", layer(27, kernel_size=3)),
        ("n", "activation", "c", {"kind": "exp"}),
        ("o", "pool", "n", {"kernel_size": 3}),
        ("z", "cat", "e o", {}),
        ("x", "pool_transpose", "z v", HALVE),
        BACK,
    ],
    "interpolated": [
        ("d", "conv", "v", layer(8, **HALVE)),
        ("y", "devoxelize", "d p", {"voxel_size": 0.6, "origin": 0.4}),
    ],
    "point by point": [
        ("x", "subm_conv", "v", layer(27, kernel_size=3)),
        ("l", "argmax", "x p", {}),
        ("e", "embedding", "l", {"weight": (3, 3)}),
        ("b", "devoxelize", "x p", {}),
        ("s", "add", "b e", {}),
        ("y", "linear", "s", {"weight": (3, 2)}),
    ],
}


def uneven_cloud(seed, count=4000):
    """A slab, a dense clump, one very full voxel, far outliers and holes, in no order."""
    rng = np.random.default_rng(seed)
    points = np.concatenate(
        [
            rng.uniform([-9, -7, -0.5], [9, 7, 0.5], (count, 3)),
            rng.normal([2, -1, 0], 0.4, (count // 2, 3)),
            np.zeros((count // 8, 3)),
            rng.uniform(-5e7, 5e7, (20, 3)),
            [[np.nan, 0, 0], [0, np.inf, 0], [1, 2, -np.inf]],
        ]
    )
    return rng.permutation(points)
