"""An accelerated network gives what its own code does, whatever changes between its calls."""

import copy
import functools
import gc
import io
import itertools
import logging
import os
import pickle
import random
import sys
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from test_export import Net, tensor, trained
from test_generated_networks import CHANGES, generated, run
from torch import distributed, nn
from torch.nn.utils import parametrize
from torch.testing import assert_close

import voxlace as vl
import voxlace.torch as vt

GAIN = 1.0


@pytest.fixture(autouse=True)
def _inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def block(c_in=4, c_out=4):
    return vt.Sequential(
        vt.SubmConv3d(c_in, 8), vt.BatchNorm(8), vt.ReLU(), vt.SubmConv3d(8, c_out, bias=False)
    )


class UNet(nn.Module):
    gain = 1.0

    def __init__(self):
        super().__init__()
        self.stem, self.inner, self.norm = block(), block(), vt.BatchNorm(4)
        self.down, self.up = vt.Conv3d(4, 4, 2, 2), vt.ConvTranspose3d(4, 4)
        self.head, self.scale = vt.Linear(8, 4), nn.Parameter(torch.rand(4))
        self.skips, self.options = True, SimpleNamespace(shifts=[0.0], table=np.ones(2))
        self.offset = torch.zeros(4)

    def forward(self, x, *, shift=0.0):
        skip = self.stem(x)
        y = self.up(self.inner(self.down(skip)), skip)
        y = self.head(vt.cat([self.norm(y + skip if self.skips else y), skip]))
        shift = shift + sum(self.options.shifts) + float(self.options.table[0])
        return y.replace(y.feats * self.scale * self.gain * GAIN + shift + self.offset.to(y.feats))


def pair(network, device="cpu"):
    """The network, and an accelerated copy."""
    plain = trained(network).to(device)
    return plain, vt.accelerate(copy.deepcopy(plain))


def reasons(network):
    return {part.name: part.reason for part in vt.explain(network)}


def assert_same(got, wanted, tolerance=1e-4):
    assert torch.equal(got.coords, wanted.coords) and got.stride == wanted.stride
    assert_close(
        got.feats, wanted.feats, atol=tolerance * float(wanted.feats.detach().abs().max()), rtol=0
    )


def check(plain, fast, x, tolerance=1e-4, **keywords):
    assert_same(fast(x, **keywords), plain(x, **keywords), tolerance)
    assert reasons(fast) == {"": None}


@pytest.mark.parametrize("seed", range(18))
def test_a_generated_network_follows_every_change(device, seed):
    plain = generated(seed, nn.Sequential, device).eval()
    with torch.enable_grad():
        fast = generated(seed, (nn.Sequential, vt.Sequential)[seed % 2], device).eval()
        fast = vt.accelerate(vt.freeze(fast) if seed % 4 == 3 else fast)
    x = tensor(device, rows=100)
    assert_close(run(fast, x), run(plain, x))
    if seed % 3 == 0:  # These have no hooks, and no weights that are computed.
        assert reasons(fast) == {"": None}
    for rows, change in enumerate(random.Random(seed).sample(CHANGES, 4), 1):
        for network in plain, fast:
            change(network, x)
        x = tensor(device, rows=70 * rows)
        assert_close(run(fast, x), run(plain, x))
    assert_close(fast.state_dict(), plain.state_dict())


def test_the_network_is_the_same_object_with_the_same_state(device):
    network = trained(UNet()).to(device)
    parameters, state = [*network.parameters()], copy.deepcopy(network.state_dict())
    assert vt.accelerate(network) is network is vt.accelerate(network)
    rng, x = torch.get_rng_state(), tensor(device)
    torch.set_rng_state(rng)
    first = network(x)
    assert torch.equal(torch.get_rng_state(), rng)
    assert torch.equal(first.feats, network(x).feats)
    assert isinstance(network, UNet) and repr(network) == repr(UNet())
    assert all(a is b for a, b in zip(network.parameters(), parameters, strict=True))
    assert_close(network.state_dict(), state)
    assert repr(vt.explain(network)) == "UNet: runs as a graph"


def test_its_code_runs_only_while_it_is_recorded(device, monkeypatch):
    plain, fast = pair(UNet(), device)
    check(plain, fast, tensor(device))
    wanted = plain(x := tensor(device, rows=50))
    monkeypatch.setattr(vl.SparseTensor, "replace", None)
    for parameter in fast.parameters():
        parameter.mul_(1)
    assert_same(fast(x), wanted)


def test_results_share_sets_and_relations_with_eager_layers(device):
    down = vt.Conv3d(4, 4, 2, 2)
    plain, fast = pair(nn.Sequential(block(), down), device)
    y = fast(x := tensor(device))
    misses = x.coord_manager.cache_info().misses
    assert y.coord_manager is x.coord_manager and y.coord_key == plain(x).coord_key
    assert x.coord_manager.cache_info().misses == misses


def step(network, **options):
    optimizer = torch.optim.Adam(network.parameters(), 0.1, **options)
    for parameter in network.parameters():
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()


def replace_layer(network):
    torch.manual_seed(1)
    network.stem[0] = vt.SubmConv3d(4, 8).to(network.scale.device)


UPDATES = {
    "an optimiser": step,
    "a fused optimiser": lambda net: step(net, fused=True),
    "data, many at once": lambda net: torch._foreach_mul_([x.data for x in net.parameters()], 0.5),
    "a state": lambda net: net.load_state_dict({k: 2 * x for k, x in net.state_dict().items()}),
    "new data": lambda net: setattr(net.down.weight, "data", net.down.weight * 2),
    "a transposed weight": lambda net: net.down.weight.transpose_(1, 2),
    "a new parameter": lambda net: setattr(net.up, "bias", nn.Parameter(net.up.bias + 1)),
    "no bias": lambda net: setattr(net.up, "bias", None),
    "a new layer": replace_layer,
    "another layer": lambda net: net.stem.append(vt.Tanh()),
    "statistics": lambda net: net.norm.running_var.mul_(2),
    "eps": lambda net: setattr(net.stem[1], "eps", 1.0),
    "a branch": lambda net: setattr(net, "skips", False),
    "an attribute over the class's": lambda net: setattr(net, "gain", 2.0),
    "a list in an object": lambda net: net.options.shifts.append(1.0),
    "a NumPy array": lambda net: net.options.table.fill(3),
    "a plain tensor": lambda net: net.offset.add_(1),
    "a patched forward": lambda net: setattr(net.norm, "forward", lambda x: x),
    "another class": lambda net: setattr(net.stem[2], "__class__", vt.Tanh),
    "shared memory": lambda net: net.share_memory().scale.add_(1),
}


@pytest.mark.parametrize("name", UPDATES)
@pytest.mark.parametrize("calls", [1, 10], ids=["checked first", "started early"])
def test_an_update_is_seen(device, name, calls):
    (plain, fast), x = pair(UNet(), device), tensor(device)
    for _ in range(calls):
        before = fast(x).feats
    for network in plain, fast:
        UPDATES[name](network)
    check(plain, fast, x)
    assert not torch.allclose(fast(x).feats, before)


@torch.enable_grad()
def test_a_graph_that_updates_statistics_never_starts_early(device):
    (plain, fast), x = pair(block(), device), tensor(device)
    for _ in range(10):
        check(plain.train(), fast.train(), x)
    assert_same(fast.eval()(x), plain.eval()(x))
    assert_close(fast.state_dict(), plain.state_dict())


@pytest.mark.parametrize("prepare", [lambda net: net, vt.freeze])
@pytest.mark.parametrize("is_early", [False, True])
def test_a_write_through_numpy_is_seen(prepare, is_early):
    plain, x = trained(UNet()), tensor()
    fast = vt.accelerate(prepare(copy.deepcopy(plain)))
    early = fast.stem[0].weight.detach().numpy() if is_early else None
    for _ in range(3):
        check(plain, fast, x)
        (early if is_early else fast.stem[0].weight.detach().numpy())[...] *= 2
        plain.stem[0].weight.mul_(2)


def test_globals_classes_closures_and_keywords_are_seen(device, monkeypatch):
    plain, fast = pair(UNet(), device)
    check(plain, fast, x := tensor(device))
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    check(plain, fast, x)
    monkeypatch.setattr(UNet, "gain", 0.5)
    check(plain, fast, x)
    monkeypatch.setattr(vt.ReLU, "forward", lambda self, x: x)
    check(plain, fast, x)
    for shift in 1.0, 2.0, 1.0:
        check(plain, fast, x, shift=shift)
    repeats = 1

    def repeated(x, layer):
        for _ in range(repeats):
            x = layer(x)
        return x

    plain, fast = pair(Net(repeated, block()), device)
    check(plain, fast, x)
    repeats = 2
    check(plain, fast, x)


@functools.cache
def cached_settings():
    return {"gain": 1.0}


def by_import():
    from test_export import HIDDEN_GAIN

    return HIDDEN_GAIN


@dataclass(slots=True)
class Settings:
    gain: float = 1.0


def test_settings_are_seen_wherever_they_are_kept(device, monkeypatch):
    def scaled(x, layer):
        gain = cached_settings()["gain"] * by_import() * slotted.gain * len(members)
        gain *= float(os.environ.get("VOXLACE_TEST_GAIN", "1")) * getattr(layer, "gain_%d" % 1)  # noqa: UP031
        return (y := layer(x)).replace(y.feats * gain)

    slotted, members, layer = Settings(), {0}, block()
    layer.gain_1 = 1.0
    monkeypatch.setattr("test_export.HIDDEN_GAIN", 1.0, raising=False)
    plain, fast = pair(Net(scaled, layer), device)
    plain(x := tensor(device))
    for change in [
        lambda: None,
        lambda: monkeypatch.setitem(cached_settings(), "gain", 2.0),
        lambda: monkeypatch.setattr("test_export.HIDDEN_GAIN", 2.0),
        lambda: setattr(slotted, "gain", 2.0),
        lambda: members.add(1),
        lambda: monkeypatch.setenv("VOXLACE_TEST_GAIN", "2"),
        lambda: [setattr(net.parts[0], "gain_1", 2.0) for net in (plain, fast)],
    ]:
        change()
        check(plain, fast, x)


def test_nothing_outlives_its_use(device):
    fast = vt.accelerate(UNet().to(device).eval())
    y = fast(x := tensor(device))
    replaced, weight = weakref.ref(fast.up.weight), weakref.ref(fast.down.weight)
    results = [weakref.ref(each) for each in (x, y, x.feats, y.feats, x.coord_manager)]
    fast.up.weight = nn.Parameter(fast.up.weight + 1)
    fast(x)
    del x, y
    gc.collect()
    assert not any(each() is not None for each in (*results, replaced))
    del fast
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize("part", ["", "norm", "stem.1"])
def test_a_part_in_training_mode_updates_its_statistics_once(device, part):
    plain, fast = pair(UNet(), device)
    check(plain, fast, x := tensor(device))
    for network in plain, fast:
        network.get_submodule(part).train()
    for _ in range(3):
        assert_same(fast(x), plain(x))
    assert_close(fast.state_dict(), plain.state_dict())
    assert "writes to one of its tensors" in reasons(fast)[""]
    check(plain.eval(), fast.eval(), x)


def test_evaluation_sees_the_training_before_it(device):
    plain, fast = pair(UNet(), device)
    optimizers = [torch.optim.SGD(net.parameters(), 0.01) for net in (plain, fast)]
    for _ in range(2):
        check(plain.eval(), fast.eval(), x := tensor(device))
        for network, optimizer in zip((plain, fast), optimizers, strict=True):
            with torch.enable_grad():
                network.train()(x).feats.square().mean().backward()
            optimizer.step()
    assert_close(fast.state_dict(), plain.state_dict())


@torch.enable_grad()
def test_no_gradient_is_lost_in_a_network_that_took_none(device):
    plain, fast = (net.requires_grad_(False) for net in pair(UNet(), device))
    check(plain, fast, x := tensor(device))
    assert fast(x.replace(x.feats.clone().requires_grad_())).feats.requires_grad
    fast.up.weight.requires_grad_()
    assert fast(x).feats.requires_grad


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_another_type_gets_another_graph(device, dtype):
    plain, fast = pair(UNet(), device)
    check(plain, fast, x := tensor(device))
    tolerance = 1e-12 if dtype is torch.float64 else 0.04
    check(plain.to(dtype), fast.to(dtype), x.replace(x.feats.to(dtype)), tolerance)
    check(plain.float(), fast.float(), x)


def test_another_device_gets_another_graph(on_cuda):
    plain, fast = pair(UNet())
    for device in "cpu", "cuda", "cpu":
        check(plain.to(device), fast.to(device), tensor(device))


def test_autocast_and_inference_mode(device):
    plain, fast = pair(nn.Sequential(block(), vt.BatchNorm(4), block(), vt.Linear(4, 2)), device)
    check(plain, fast, x := tensor(device))
    with torch.autocast(device, torch.bfloat16):
        check(plain, fast, x, 0.04)
        assert fast(x).feats.dtype is torch.bfloat16
    with torch.inference_mode():
        check(plain, vt.accelerate(fast), tensor(device))
    check(plain, fast, x)


def test_steps_in_float32_keep_its_range(device):
    def total(x, layer):
        return (layer(x).feats.float() * 1e6).sum(0)

    plain, fast = (net.half() for net in pair(Net(total, block()), device))
    x = tensor(device)
    x = x.replace(x.feats.half())
    assert_close(fast(x), plain(x), rtol=0.02, atol=1e5)
    assert reasons(fast) == {"": None}
    plain, fast = pair(Net(lambda x, layer: layer(x).feats.float().mul(1e6).softmax(1), block()))
    for network in plain, fast:
        network.to(device, torch.float16)
    assert_close(fast(x), plain(x), atol=0.02, rtol=0)


def test_hooks_run_at_each_call_also_if_they_come_later(device):
    plain, fast = pair(UNet(), device)
    check(plain, fast, x := tensor(device))
    calls = []
    fast.register_forward_hook(lambda *_: calls.append("whole"))
    check(plain, fast, x)
    hook = fast.stem[2].register_forward_hook(lambda *_: calls.append("part"))
    for _ in range(2):
        assert_same(fast(x), plain(x))
    assert reasons(fast) == {"": "stem.2 has a hook", "stem": "2 has a hook", "inner": None}
    hook.remove()
    check(plain, fast, x)
    assert calls == ["whole", "part", "whole", "part", "whole", "whole"]
    with nn.modules.module.register_module_forward_hook(lambda part, *_: calls.append(part)):
        fast(x)
    assert fast.inner[0] in calls


class Effect(nn.Module):
    def __init__(self, effect):
        super().__init__()
        self.body, self.effect = block(), effect
        self.count, self.log, self.numbers = 0, [], itertools.count()
        self.rng, self.counts = np.random.default_rng(0), np.zeros(1)
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        y = self.body(x)
        value = self.effect(self, y)
        return y if value is None else y.replace(y.feats + value)


EFFECTS = {
    "counts": (lambda self, y: setattr(self, "count", self.count + 1), "changes 'count'"),
    "appends": (lambda self, y: self.log.append(1), "changes 'log'"),
    "keeps": (lambda self, y: setattr(self, "log", [y.feats.sum()]), "changes 'log'"),
    "adds": (lambda self, y: self.total.add_(1), "writes to one of its tensors"),
    "assigns": (lambda self, y: setattr(self.total, "data", self.total + 1), "sets data"),
    "fills": (lambda self, y: self.counts.fill(self.counts[0] + 1), "changes 'counts'"),
    "iterates": (lambda self, y: next(self.numbers), "iterator 'numbers'"),
    "prints": (lambda self, y: print("step"), "calls print"),
    "logs": (lambda self, y: logging.getLogger("net").warning("step"), ""),
    "draws": (lambda self, y: torch.rand_like(y.feats), "draws random numbers"),
    "drops": (lambda self, y: nn.functional.dropout(y.feats), "draws random numbers"),
    "seeds": (lambda self, y: torch.manual_seed(5) and None, "calls manual_seed"),
    "draws in Python": (lambda self, y: random.random(), "calls Random.random"),
    "draws in NumPy": (lambda self, y: np.random.rand(), "random"),
    "draws from its own": (lambda self, y: self.rng.random(), ""),
    "reads": (lambda self, y: float(y.feats.cpu().numpy().max()), "numpy"),
    "branches": (lambda self, y: 1 if y.feats.sum() > 0 else 2, "a branch on the values"),
}


@pytest.mark.parametrize("name", EFFECTS)
def test_a_side_effect_happens_once_in_each_call(device, name, capsys, caplog):
    effect, reason = EFFECTS[name]
    x, outcomes = tensor(device), []
    for prepare in (lambda net: net), vt.accelerate:
        for seed in torch.manual_seed, random.seed, np.random.seed:
            seed(0)
        network = prepare(trained(Effect(effect)).to(device))
        results = [network(x).feats for _ in range(4)]
        state = network.count, network.log, network.total, network.counts, next(network.numbers)
        draws = torch.rand(1), random.random(), np.random.rand(), network.rng.random()
        outcomes.append((results, state, draws, len(capsys.readouterr().out), len(caplog.records)))
        caplog.clear()
    assert_close(*outcomes, atol=1e-4, rtol=1e-4)
    found = reasons(network)
    assert reason in found.pop("") and found == {"body": None}


def test_an_effect_of_the_first_call_alone_leaves_it_a_graph(device):
    def fill_once(self, y):
        if not self.log:
            self.log.append(y.feats.new_ones(4))
        return self.log[0]

    plain, fast = pair(Effect(fill_once), device)
    assert_same(fast(x := tensor(device)), plain(x))
    check(plain, fast, x)


def test_a_write_to_an_argument_is_kept(device):
    plain, fast = pair(nn.Sequential(vt.ReLU(inplace=True), block()), device)
    for _ in range(3):
        assert_same(fast(x := tensor(device)), plain(x))
    assert "writes to one of its arguments" in reasons(fast)[""]
    fast(x := tensor(device))
    assert x.feats.min() == 0


def test_a_graph_comes_back_after_many_refusals(device):
    plain, fast = pair(block(), device)
    x = tensor(device)
    padded = vl.SparseTensor(x.coords, x.feats, active_rows=x.coords.new_tensor([50]))
    for given, reason in (padded, "a set with padding"), (x, None):
        for _ in range(40):
            assert_same(fast(given), plain(given))
        assert reason in reasons(fast)[""] if reason else reasons(fast) == {"": None}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_scripts_and_computed_weights_run_eagerly(device):
    computed = parametrize.register_parametrization(vt.SubmConv3d(4, 4), "weight", nn.Tanh())
    scripted = vt.OnFeatures(torch.jit.script(nn.Linear(4, 4)))
    for part, reason in (computed, "weights that are computed"), (scripted, "ScriptModule"):
        plain, fast = pair(nn.Sequential(block(), part), device)
        for _ in range(3):
            assert_same(fast(x := tensor(device)), plain(x))
        assert reason in reasons(fast)[""] and reasons(fast)["0"] is None


def test_each_branch_on_a_size_gets_its_own_graph(device):
    network = Net(lambda x, a, b: a(x) if len(x.feats) > 100 else b(x), block(), block())
    plain, fast = pair(network, device)
    for rows in 400, 50, 300, 40, 1:
        check(plain, fast, tensor(device, rows=rows))


def test_a_setting_that_changes_in_each_call_ends_the_recording(device):
    plain, fast = pair(UNet(), device)
    for shift in range(11):
        assert_same(fast(x := tensor(device), shift=shift), plain(x, shift=shift))
    assert "too often" in reasons(fast)[""] and reasons(fast)["stem"] is None


Result = namedtuple("Result", "tensor rows weight")


def test_containers_keep_their_kinds_and_identities(device):
    def fill(batch, layer):
        y = layer(batch["x"])
        batch["scores"] = y.feats[batch["mask"]] * batch["gain"]
        batch["list"].append(y.feats.argmax(1) < 9)
        del batch["gain"]
        return batch, Result(y, len(y.feats), layer[0].weight), y.feats.clone()

    plain, fast = pair(Net(fill, block()), device)
    for rows in 100, 300:
        x, frame = tensor(device, rows=rows), np.arange(rows)
        mask = x.feats[:, 0] > 0
        mine, other = ({"x": x, "mask": mask, "gain": 2, "frame": frame, "list": []} for _ in "ab")
        (batch, result, clone), _ = fast(mine), plain(other)
        assert reasons(fast) == {"": None}
        assert batch is mine and list(mine) == list(other) and mine["frame"] is frame
        assert_close((mine["scores"], mine["list"]), (other["scores"], other["list"]))
        assert result.rows == x.count and result.weight is fast.parts[0][0].weight
        assert clone.data_ptr() != result.tensor.feats.data_ptr()


def test_an_argument_that_a_graph_cannot_take_is_read_eagerly(device):
    plain, fast = pair(Net(lambda xs, layer: layer(xs[0]).feats * xs[1].item(), block()), device)
    for value in range(3):
        given = tensor(device), np.array(value)
        assert_close(fast(given), plain(given))
    assert "ndarray" in reasons(fast)[""] and reasons(fast)["parts.0"] is None


def test_odd_inputs_get_the_networks_own_answers(device):
    plain, fast = pair(UNet(), device)
    check(plain, fast, x := tensor(device))
    assert fast(vl.SparseTensor(x.coords[:0], x.feats[:0])).feats.shape == (0, 4)
    active = torch.tensor([50], dtype=torch.int32, device=device)
    padded = vl.SparseTensor(x.coords, x.feats, active_rows=active)
    assert_same(fast(padded), plain(padded))
    for _ in range(3):
        with pytest.raises(ValueError, match="weight takes 4 input channels"):
            fast(tensor(device, channels=3))
    check(plain, fast, x)
    for function in vt.accelerate, vt.explain:
        with pytest.raises(TypeError, match=r"needs a torch\.nn\.Module, but got function"):
            function(check)


def saved_and_loaded(network):
    torch.save(network, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "copy_of",
    [
        copy.copy,
        copy.deepcopy,
        lambda x: pickle.loads(pickle.dumps(x)),
        saved_and_loaded,
        vt.freeze,
    ],
)
def test_a_copy_is_accelerated_by_itself(device, copy_of):
    plain, fast = pair(UNet(), device)
    check(plain, fast, x := tensor(device))
    other = copy_of(fast)
    other.skips = False
    check(plain, fast, x)
    plain.skips = False
    check(plain, other, x)


def test_it_exports_compiles_and_transforms(device, tmp_path):
    plain, fast = pair(nn.Sequential(block(), block()), device)
    check(plain, fast, x := tensor(device))
    vt.export(fast, path := tmp_path / "net.safetensors")
    assert_same(vl.load(path)(x=x), plain(x))
    assert_same(torch.compile(fast, backend="aot_eager")(x), plain(x))
    broken = pair(Net(lambda x, layer: layer(torch._dynamo.graph_break() or x), block()), device)
    assert_same(torch.compile(broken[1], backend="aot_eager")(x), broken[0](x))
    state = {name: 2 * value for name, value in plain.state_dict().items()}
    assert_same(*(torch.func.functional_call(net, state, x) for net in (fast, plain)))
    batch = torch.stack([x.feats, -x.feats])
    assert_close(*(torch.vmap(lambda f, n=n: n(x.replace(f)).feats)(batch) for n in (fast, plain)))
    check(plain, fast, x)


@pytest.mark.parametrize("is_outside", [False, True])
def test_distributed_data_parallel(device, tmp_path, monkeypatch, is_outside):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    plain = trained(nn.Sequential(block(), block())).to(device)
    inner, store = copy.deepcopy(plain), distributed.FileStore(str(tmp_path / "store"), 1)
    distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        with torch.enable_grad():
            wrap = nn.parallel.DistributedDataParallel
            fast = vt.accelerate(wrap(inner)) if is_outside else wrap(vt.accelerate(inner))
            x = tensor(device)
            for network in plain, fast:
                for _ in range(2):
                    network.train()(x).feats.sin().mean().backward()
        assert reasons(fast)["module"] is None
        assert_close(*([p.grad for p in net.parameters()] for net in (plain, fast)))
        assert_same(fast.eval()(x), plain.eval()(x))
        assert reasons(fast)["module"] is None
    finally:
        distributed.destroy_process_group()


def test_threads_may_share_it(device):
    plain, fast = pair(UNet(), device)
    inputs = [tensor(device, rows=rows) for rows in range(50, 290, 10)]
    with ThreadPoolExecutor(3) as pool:
        results = [*pool.map(torch.no_grad()(fast.forward), inputs)]
    for x, y in zip(inputs, results, strict=True):
        assert_same(y, plain(x))
    check(plain, fast, inputs[0])


def test_a_tensor_may_come_from_another_stream(on_cuda):
    plain, fast = pair(UNet(), "cuda")
    check(plain, fast, x := tensor("cuda"))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        check(plain, fast, x)
