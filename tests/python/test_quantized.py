"""Quantised weights are packed as the format says, and layers compute with what they stand for."""

import dataclasses

import numpy as np
import pytest
import torch
from lattice_graphs import random_codes
from targets import host, random_cells

import voxlace as vl


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("taps", [1, 6])
def test_codes_are_read_low_bits_first(on, bits, taps):
    arrays, floats = random_codes(np.random.default_rng(0), taps, 40, 3, bits)
    arrays = {name: on.array(array, array.dtype.name) for name, array in arrays.items()}
    fields = {"group_size": 32, "bits": bits, "in_channels": 40, "out_channels": 3}
    weight = vl.QuantizedWeight(**arrays, **fields, kernel_size=(1, taps, 1), layout="dense_5d")
    assert (weight.storage_in_channels, weight.is_pointwise) == (64, taps == 1)
    got = vl.dequantize_weight(weight, dtype="float32")
    np.testing.assert_allclose(host(got), floats.reshape(3, 1, taps, 1, 40), atol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("bits", "group_size"), [(4, None), (8, 32), (4, 128)])
@pytest.mark.parametrize(
    "shape", [(5, 70), (1, 70, 5), (3, 70, 5), (5, 2, 3, 70), (5, 3, 1, 2, 70)]
)
def test_a_round_trip_is_within_half_a_step(on, shape, bits, group_size, dtype):
    values = np.random.default_rng(0).uniform(1, 2, shape).astype(dtype)
    weight = vl.quantize_weight(on.array(values, dtype), bits=bits, group_size=group_size)
    assert (weight.group_size, weight.in_channels, weight.out_channels) == (group_size or 64, 70, 5)
    got = host(vl.dequantize_weight(weight))
    assert got.dtype == dtype
    rounding = 2 * np.finfo(dtype).eps
    np.testing.assert_allclose(got, values, rtol=0, atol=0.5 / (2**bits - 1) + rounding)


def test_a_constant_weight_is_exact(on):
    weight = vl.quantize_weight(on.array(np.full((2, 3), -1.25)))
    assert host(vl.dequantize_weight(weight)).tolist() == [[-1.25] * 3] * 2
    assert weight.nbytes == 2 * (16 + 4 + 4)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_layers_take_quantised_weights(on, dtype):
    rng = np.random.default_rng(0)
    x = vl.SparseTensor(
        on.ints(random_cells(rng, 50)), on.array(rng.normal(size=(50, 8)), dtype), 2
    )
    wide = "float64" if dtype == "float64" else "float32"
    weight = vl.quantize_weight(on.array(rng.normal(size=(4, 3, 3, 3, 8))), bits=8)
    floats, bias = vl.dequantize_weight(weight, dtype=wide), on.array(rng.normal(size=4), wide)
    for layer in (
        vl.ops.conv3d,
        vl.ops.subm_conv3d,
        vl.ops.conv_transpose3d,
        vl.ops.generative_conv_transpose3d,
        vl.ops.normalized_subm_conv3d,
    ):
        got, expected = (host(layer(x, w, bias, kernel_size=3).feats) for w in (weight, floats))
        np.testing.assert_array_equal(got, expected)
    packed = vl.ops.pack_weight(weight, bias, dtype=dtype)
    np.testing.assert_array_equal(
        host(vl.ops.conv3d(x, packed).feats), host(vl.ops.conv3d(x, floats, bias).feats)
    )

    matrix = vl.quantize_weight(on.array(rng.normal(size=(4, 8))))
    expected = host(x.feats) @ host(vl.dequantize_weight(matrix)).T + host(bias)
    for got in (vl.ops.linear(x, matrix, bias), vl.ops.conv3d(x, matrix, bias, kernel_size=1)):
        np.testing.assert_allclose(
            host(got.feats), expected, atol=0.02 if dtype == "float16" else 1e-5
        )


def test_the_gradient_of_a_packed_or_quantised_weight_is_refused(on_torch):
    x, weight = on_torch.line([0]), on_torch.taps([3]).requires_grad_()
    packed, small = vl.ops.pack_weight(weight), vl.quantize_weight(weight.detach())
    small.scales.requires_grad_()
    for taps in packed, small:
        with pytest.raises(RuntimeError, match="detach"):
            vl.ops.subm_conv3d(x, taps, kernel_size=1)
        with torch.no_grad():
            assert vl.ops.subm_conv3d(x, taps, kernel_size=1).feats.item() == 3
    for convert in vl.ops.pack_weight, vl.quantize_weight:

        def total(weight, convert=convert):
            return vl.ops.subm_conv3d(x, convert(weight), kernel_size=1).feats.sum()

        with pytest.raises(RuntimeError, match="detach"):
            torch.func.grad(total)(weight)


def test_features_keep_their_gradient(on_torch):
    x = on_torch.line([0, 5], [1, 2])
    x.feats.requires_grad_()
    vl.ops.subm_conv3d(
        x, vl.quantize_weight(on_torch.taps([3])), kernel_size=1
    ).feats.sum().backward()
    assert x.feats.grad.tolist() == [[3], [3]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bits": 2}, "4 or 8"),
        ({"bits": 8}, "weight must have shape"),
        ({"group_size": 16}, "32, 64 or 128"),
        ({"in_channels": 33}, "scales must have shape"),
        ({"out_channels": 3}, "scales must have shape"),
        ({"kernel_size": (2, 1, 1)}, "one tap"),
        ({"layout": "rows"}, "layout"),
        ({"biases": np.zeros((1, 2, 2), "f4")}, "biases must have shape"),
    ],
)
def test_fields_that_disagree_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(vl.quantize_weight(np.ones((2, 3), "f4")), **change)


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (np.full((2, 3), np.nan), "not finite"),
        (np.array([[3e38, -3e38]], "f4"), "so large"),
        (np.array([[65504, -65504]], "f2"), "so large"),
        (np.ones(3), "shape"),
        (np.ones((2, 0)), "channels"),
    ],
)
def test_a_weight_that_cannot_be_quantised_is_refused(weight, message):
    with pytest.raises(ValueError, match=message):
        vl.quantize_weight(weight)
