"""The MinkowskiEngine drop-in's tensors, fields, manager and helpers."""

import copy
import gc
import importlib
import pickle
import weakref

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import voxlace.compat.minkowski as ME
from voxlace import compat

Mode = ME.SparseTensorQuantizationMode


def column(values, device):
    return torch.tensor(values, dtype=torch.float64, device=device)[:, None]


def on_line(xs, device, batch=None):
    return torch.tensor(list(zip(batch or [0] * len(xs), xs, strict=True)), device=device)


@pytest.mark.parametrize(
    ("mode", "merged"),
    [
        (Mode.RANDOM_SUBSAMPLE, [1, 2, 8]),
        (Mode.UNWEIGHTED_AVERAGE, [2.5, 2, 8]),
        (Mode.UNWEIGHTED_SUM, [5, 2, 8]),
        (Mode.MAX_POOL, [4, 2, 8]),
    ],
)
def test_rows_of_one_cell_merge_in_order_of_appearance(mode, merged, device):
    feats, points = column([1, 2, 4, 8], device), on_line([3.5, -0.25, 3.0, 0.5], device)
    x = ME.SparseTensor(feats, points, quantization_mode=mode)
    field = ME.TensorField(feats, points, quantization_mode=mode)
    for tensor in (x, field.sparse()):
        assert tensor.C.dtype is torch.int32 and tensor.C[:, 1].tolist() == [3, -1, 0]
        assert tensor.F.flatten().tolist() == merged
    assert (x.unique_index.tolist(), x.inverse_mapping.tolist()) == ([0, 1, 3], [0, 1, 0, 2])
    assert torch.equal(x.slice(x).F, x.F[[0, 1, 0, 2]])


def test_a_field_reads_any_level_back(device):
    points = on_line([3.5, -0.25, 3.0, 2.5], device)
    field = ME.TensorField(column([1, 2, 3, 8], device), points)
    coarse = ME.MinkowskiSumPooling(2, 2, dimension=1)(field.sparse())
    assert coarse.cat_slice(field).F.tolist() == [[10, 1], [2, 2], [10, 3], [10, 8]]
    assert torch.equal(coarse.slice(field).C, points)
    assert field.sparse(2).F.flatten().tolist() == [4, 2]
    assert field.sparse(coordinate_map_key=coarse.coordinate_map_key).F.flatten().tolist() == [2, 4]
    doubled = ME.MinkowskiFunctional.relu(field + field)
    assert ME.MinkowskiGlobalMaxPooling()(doubled).F.tolist() == [[16]]

    def there_and_back(feats):
        field = ME.TensorField(feats, points)
        return field.sparse().slice(field).F, field.splat().interpolate(field).F

    assert torch.autograd.gradcheck(there_and_back, field.F.requires_grad_())


def test_labels_go_between_points_and_cells_as_integers(device):
    labels, points = column([5, 6, 7], device).long(), on_line([3.5, 0.5, 3.0], device)
    field = ME.TensorField(labels, points, quantization_mode=Mode.RANDOM_SUBSAMPLE)
    x = ME.SparseTensor(labels, points)
    for back in (field.sparse().slice(field), x.slice(x)):
        assert back.dtype is torch.int64 and back.F.flatten().tolist() == [5, 6, 5]
    elsewhere = ME.SparseTensor(labels[:1], points[1:2], coordinate_manager=field._manager)
    assert elsewhere.cat_slice(field).F.tolist() == [[0, 5], [5, 6], [0, 7]]


def test_sizes_may_be_any_sequence():
    """As the lists of a configuration library are."""
    assert ME.KernelGenerator(range(1, 4), dimension=3).kernel_size == [1, 2, 3]
    with pytest.raises(ValueError, match="kernel_size"):
        ME.KernelGenerator("3", dimension=1)


def test_interpolation_blends_the_corners_present(device):
    cells = torch.tensor([[0, 0, 0], [0, 2, 0], [0, 0, -2], [1, 0, 0]], device=device)
    x = ME.SparseTensor(column([8, 16, 32, 64], device), cells, tensor_stride=2)
    points = torch.tensor([[0, 0.5, 0], [0, 0, -0.5], [1, 1, 1], [0, 9, 9]], device=device)
    found, (rows, readers), weights = ME.MinkowskiInterpolation(True, True)(x, points)
    assert found.flatten().tolist() == [10, 14, 16, 0]
    assert_close(torch.zeros_like(found).index_add(0, readers, x.F[rows] * weights[:, None]), found)
    splat = ME.TensorField(column([8], device), on_line([-0.25], device)).splat()
    assert (splat.C[:, 1].tolist(), splat.F.flatten().tolist()) == ([-1, 0], [2, 6])


def test_batch_items_come_apart_in_row_order(device):
    x = ME.SparseTensor(column([1, 2, 3], device), on_line([5, 6, 4], device, [2, 0, 2]))
    coords, feats = x.decomposed_coordinates_and_features
    assert [part.flatten().tolist() for part in coords] == [[6], [], [5, 4]]
    assert [part.flatten().tolist() for part in feats] == [[2], [], [1, 3]]
    assert x.features_at(2).tolist() == [[1], [3]] and x.coordinates_at(0).tolist() == [[6]]
    assert x.features_at(3).shape == x.coordinates_at(3).shape == (0, 1)


def test_coordinates_may_lie_between_multiples_of_the_stride(device):
    x = ME.SparseTensor(column([1, 2, 4], device), on_line([3, 2, 5], device), tensor_stride=2)
    other = ME.SparseTensor(x.F[:1], x.C[1:2], 2, coordinate_manager=x.coordinate_manager)
    assert x.C[:, 1].tolist() == [3, 2, 5] and x.tensor_stride == (x + other).tensor_stride == [2]
    assert dict(zip((x + other).C[:, 1].tolist(), (x + other).F[:, 0].tolist(), strict=True)) == {
        2: 3,
        3: 1,
        5: 4,
    }
    assert x.features_at_coordinates(on_line([3.0], device)).item() == 1
    assert x.dense(contract_stride=False)[0].flatten().tolist() == [0, 0, 2, 1, 0, 4]
    with pytest.raises(ValueError, match="would share a cell"):
        x.dense()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_points_of_a_half_type_count_at_their_values(dtype, device):
    torch.manual_seed(0)
    points = (torch.rand(50, 2, device=device) * torch.tensor([0, 90], device=device)).to(dtype)
    x = ME.TensorField(torch.randn(50, 1, device=device), points).sparse(3)
    assert_close(*(x.features_at_coordinates(p) for p in (points, points.float())))
    assert torch.equal(
        *(ME.utils.sparse_quantize(p, quantization_size=0.3) for p in (points, points.float()))
    )


def test_cells_far_from_the_origin_do_not_merge(device):
    far = on_line([2**25, 2**25 + 1], device)
    for points in (far, far.double()):
        assert ME.TensorField(column([1, 2], device), points).sparse().C.tolist() == far.tolist()
        with pytest.raises(ValueError, match="subtract an origin"):
            ME.utils.batched_coordinates([points[:, 1:]], torch.float32)


def test_dense_tensors_go_both_ways(device):
    x = ME.SparseTensor(column([1, 2], device), on_line([6, 2], device, [0, 1]), tensor_stride=2)
    grid, lowest, stride = x.dense()
    assert grid.tolist() == [[[0, 0, 0, 1]], [[0, 2, 0, 0]]]
    assert (lowest.tolist(), stride.tolist()) == ([[2]], [2])
    assert x.dense(min_coordinate=lowest, contract_stride=False)[0][0].tolist() == [[0, 0, 0, 0, 1]]
    assert x.sparse()[0].to_dense().flatten(1).tolist() == [[0, 0, 1], [2, 0, 0]]
    with pytest.raises(ValueError, match="outside the grid"):
        x.dense(torch.Size([2, 1, 3]))

    dense = torch.randn(2, 3, 4, 5, device=device) * (torch.rand(2, 1, 4, 5, device=device) < 0.5)
    back = ME.MinkowskiToDenseTensor(dense.shape)
    assert len(ME.to_sparse_all(dense)) == 40 and len(ME.to_sparse(dense)) == dense.any(1).sum()
    for sparse in (ME.to_sparse_all(dense), ME.to_sparse(dense.movedim(1, 3), "BXXC")):
        assert torch.equal(back(sparse), dense)


def test_the_manager_answers_for_its_sets(device):
    x = ME.SparseTensor(column([1, 2, 3], device), on_line([3, 0, 2], device))
    manager, key = x.coordinate_manager, x.coordinate_map_key
    coarse = manager.stride(key, 2)
    assert manager.get_coordinates(2).tolist() == [[0, 0], [0, 2]] and manager.size(coarse) == 2
    assert [rows.tolist() for rows in manager.stride_map(key, coarse)] == [[0, 1, 2], [1, 0, 1]]
    edges = {tap: rows.tolist() for tap, rows in manager.kernel_map(key, coarse, 2, 3).items()}
    assert edges == {1: [[1, 2], [0, 1]], 2: [[0], [1]]}
    other, _ = manager.insert_and_map(on_line([7, 2], device), string_id="target")
    assert manager.kernel_map(key, other, kernel_size=1)[0].tolist() == [[2], [1]]
    union = ME.CoordinateMapKey(2)
    assert [rows[1].tolist() for rows in manager.union_map([key, other], union)] == [
        [2, 0, 1],
        [3, 1],
    ]
    assert manager.get_coordinates(union)[:, 1].tolist() == [0, 2, 3, 7]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_still_knows_the_finer_cells(device, clone):
    x = ME.SparseTensor(column([1, 2, 4, 8], device), on_line([3, 0, 2, 0], device))
    x, coarse = clone((x, ME.MinkowskiSumPooling(2, 2, dimension=1)(x)))
    back = ME.MinkowskiPoolingTranspose(2, 2, dimension=1)(coarse) + x
    assert back.C[:, 1].tolist() == [3, 0, 2] and back.F.flatten().tolist() == [6, 4, 9]
    assert back.slice(x).F.flatten().tolist() == [6, 4, 9, 4]
    assert ME.MinkowskiGlobalSumPooling()(coarse).F.tolist() == [[7]]


def test_a_pickled_key_leaves_its_hash_behind():
    key = ME.CoordinateMapKey([2], "pruned")
    key._hash += 1  # As in a process with another seed for strings.
    assert pickle.loads(pickle.dumps(key)) in {ME.CoordinateMapKey([2], "pruned")}
    assert not copy.copy(ME.CoordinateMapKey(2)).is_key_set()


def test_a_shared_manager_lasts_until_it_is_cleared():
    def new():
        return ME.SparseTensor(column([1], "cpu"), on_line([0], "cpu"))

    ME.set_sparse_tensor_operation_mode(ME.SparseTensorOperationMode.SHARE_COORDINATE_MANAGER)
    try:
        a, b = new(), new()
        assert (a + b).F.item() == 2 and a.coordinate_map_key != b.coordinate_map_key
        ME.clear_global_coordinate_manager()
        assert new().coordinate_manager is not a.coordinate_manager
    finally:
        ME.set_sparse_tensor_operation_mode(ME.SparseTensorOperationMode(0))
        ME.clear_global_coordinate_manager()


def test_relations_go_with_their_tensors_without_a_collection():
    x = ME.SparseTensor(column([1, 2], "cpu"), on_line([0, 1], "cpu"))
    y = ME.MinkowskiGlobalAvgPooling()(ME.MinkowskiSumPooling(3, 2, dimension=1)(x))
    watched = weakref.ref(x._multiset().manager)
    gc.disable()
    try:
        del x, y
        assert watched() is None
    finally:
        gc.enable()


def fresh(x):
    cells = on_line(torch.randint(50, (2,)).tolist(), x.device)
    return {"features": x.F[:2], "coordinates": cells, "coordinate_manager": x.coordinate_manager}


@pytest.mark.parametrize(
    "derive",
    [
        lambda x: ME.MinkowskiPruning()(x, torch.rand(len(x)) < 0.5),
        lambda x: x + ME.SparseTensor(**fresh(x)),
        lambda x: ME.TensorField(**fresh(x)).sparse(),
        lambda x: x.slice(x).sparse(),
        lambda x: ME.MinkowskiSumPooling(3, dimension=1)(x, fresh(x)["coordinates"]),
        lambda x: ME.MinkowskiPoolingTranspose(3, 1, 1, None, True, 1)(x),
    ],
)
def test_sets_that_nothing_can_reach_leave_a_long_lived_manager(derive, device):
    x = ME.SparseTensor(column(range(20), device), on_line(range(20), device))
    pool, registry = ME.MinkowskiSumPooling(2, 2, dimension=1), x.coordinate_manager._registry
    tables, sizes = [table for table in vars(registry).values() if isinstance(table, dict)], []
    for _ in range(3):
        derive(x)
    key = pool(derive(x)).coordinate_map_key
    wanted = x.coordinate_manager.get_coordinates(key)
    for _ in range(30):
        pool(pool(derive(x)))
        sizes.append(sum(map(len, tables)))
    assert sizes[-1] == sizes[15] and len(registry._uncounted) < 10
    assert torch.equal(x.coordinate_manager.get_coordinates(key), wanted)


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
@pytest.mark.parametrize("dims", [1, 3, 6])
def test_quantisation_keeps_first_points_and_marks_conflicts(kind, dims):
    random = np.random.default_rng(dims)
    points, labels = random.uniform(-0.5, 0.5, (80, dims)), random.integers(0, 2, 80)
    voxels = {}
    for i, cell in enumerate(np.floor(points / 0.5).astype(int).tolist()):
        voxels.setdefault(tuple(cell), []).append(i)
    cells, feats, agreed, index, inverse = ME.utils.sparse_quantize(
        kind(points), kind(points), kind(labels), 255, True, True, quantization_size=[0.5] * dims
    )
    assert list(map(tuple, cells.tolist())) == list(voxels)
    assert index.tolist() == [rows[0] for rows in voxels.values()]
    assert np.array_equal(feats, points[index]) and type(feats) is type(kind(points))
    assert np.array_equal(cells[inverse], np.floor(points / 0.5))
    assert agreed.dtype == (np.int32 if kind is np.asarray else torch.int64)
    assert agreed.tolist() == [
        labels[rows[0]] if len(set(labels[rows])) == 1 else 255 for rows in voxels.values()
    ]
    assert ME.utils.sparse_quantize(kind(points), quantization_size=0.5).tolist() == cells.tolist()


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
def test_a_column_of_labels_gives_a_vector(kind):
    points, labels = kind([[0.5], [1.5], [0.25]]), kind([[3], [4], [5]])
    assert ME.utils.sparse_quantize(points, labels=labels)[1].tolist() == [-100, 4]
    found = ME.utils.quantization.quantize_label(points, labels, 9)
    assert [part.tolist() for part in found] == [[0, 1], [0, 1, 0], [9, 4]]


def test_quantisation_does_not_round_labels():
    assert ME.utils.sparse_quantize(np.eye(2), labels=np.array([3.0, 4]))[1].tolist() == [3, 4]
    with pytest.raises(ValueError, match="whole numbers"):
        ME.utils.sparse_quantize(np.eye(2), labels=np.array([0.25, 0.75]))


def test_collation_floors_and_puts_the_batch_first():
    items = [
        (np.array([[-0.5, 1.5]]), np.ones((1, 1)), "a"),
        (torch.ones(2, 2), torch.ones(2, 1), "b"),
    ]
    coords, feats, labels = ME.utils.batch_sparse_collate(items)
    assert coords.dtype is torch.int32 and coords.tolist() == [[0, -1, 1], [1, 1, 1], [1, 1, 1]]
    assert feats.shape == (3, 1) and labels == ["a", "b"]
    assert ME.utils.SparseCollation(2, torch.float32)(items)[0].tolist() == [[0, -0.5, 1.5]]


def test_hashes_and_initial_weights():
    expected = 14695981039346656037
    for value in (3, -1):
        expected = (expected * 1099511628211 ^ value) % 2**64
    assert ME.utils.fnv_hash_vec(np.array([[3.0, -1.0]])).tolist() == [expected]
    assert ME.utils.ravel_hash_vec(np.array([[-1, 5], [1, 7], [0, 6]])).tolist() == [0, 8, 4]
    torch.manual_seed(0)
    kernel = ME.utils.kaiming_normal_(torch.empty(27, 16, 64), mode="fan_out", nonlinearity="relu")
    assert kernel.std().item() == pytest.approx((2 / (27 * 64)) ** 0.5, rel=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantization_mode": Mode.NO_QUANTIZATION}, "cannot merge"),
        ({"coordinates": None}, "either"),
        ({"coordinates": torch.zeros(3, 2)}, "3 rows"),
        ({"coordinates": torch.full((2, 2), torch.nan)}, "finite"),
        ({"coordinate_manager": ME.CoordinateManager(3)}, "4 columns"),
    ],
)
def test_bad_tensors_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ME.SparseTensor(torch.ones(2, 1), **{"coordinates": on_line([1, 1], "cpu")} | options)


def test_what_the_original_asserts_can_be_caught_as_there():
    a, b = (ME.SparseTensor(torch.ones(1, 1), on_line([1], "cpu")) for _ in range(2))
    with pytest.raises(AssertionError, match="one coordinate manager"):
        a + b


def test_a_row_wise_layer_refuses_plain_features():
    for layer in (ME.MinkowskiReLU(), ME.MinkowskiLinear(1, 1), ME.MinkowskiBatchNorm(1)):
        with pytest.raises(TypeError, match=rf"{type(layer).__name__}.*SparseTensor, not Tensor"):
            layer(torch.ones(2, 1))


def test_the_originals_import_paths_lead_here():
    compat.install(only=["MinkowskiEngine"])
    try:
        for path, name in [
            ("MinkowskiOps", "cat"),
            ("MinkowskiPooling", "MinkowskiAvgPooling"),
            ("MinkowskiFunctional", "cross_entropy"),
            ("modules.resnet_block", "BasicBlock"),
            ("utils.quantization", "sparse_quantize"),
        ]:
            assert callable(getattr(importlib.import_module(f"MinkowskiEngine.{path}"), name))
        assert importlib.import_module("MinkowskiEngine") is ME
        with pytest.raises(compat.NotProvidedError, match="CoordsManager"):
            ME.CoordsManager  # noqa: B018
    finally:
        compat.uninstall()
