"""Settings of 2.1's convolutions. Only `kmap_mode` and `downsample_mode` change anything."""

from enum import Enum
from typing import Any

from voxlace.compat._errors import UsageError
from voxlace.compat._missing import not_provided


class Dataflow(Enum):
    ImplicitGEMM = 0
    GatherScatter = 1
    FetchOnDemand = 2
    CodedCSR = 3


class ConvMode(Enum):
    mode0 = 0
    mode1 = 1
    mode2 = 2


class ConvConfig(dict[str, Any]):
    """A dictionary whose keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the configuration has no {name!r}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def copy(self) -> "ConvConfig":
        return ConvConfig(self)


_default = ConvConfig(
    dataflow=Dataflow.ImplicitGEMM,
    ifsort=False,
    kmap_mode="hashmap_on_the_fly",
    downsample_mode="spconv",
    split_mask_num=1,
    split_mask_num_bwd=3,
    epsilon=0.0,
    mm_thresh=0,
    FOD_fusion=True,
)
_global: dict[str, Any] | None = None

# The original stores these three, and its convolutions take the last two from a configuration.
_stored: dict[str, Any] = {
    "conv_mode": ConvMode.mode0,
    "kmap_mode": "hashmap_on_the_fly",
    "downsample_mode": "spconv",
}


def get_default_conv_config(
    conv_mode: ConvMode = ConvMode.mode0, training: bool = False
) -> ConvConfig:
    """Always the same object, so an edit reaches every layer that has no other configuration."""
    return _default


def get_global_conv_config() -> dict[str, Any] | None:
    return _global


def set_global_conv_config(conv_config: dict[str, Any]) -> None:
    global _global
    conv_config.update(_default | conv_config)
    _global = conv_config


def clear_global_conv_config() -> None:
    global _global
    _global = None


def get_conv_mode() -> Any:
    return _stored["conv_mode"]


def set_conv_mode(conv_mode: ConvMode | int) -> None:
    _stored["conv_mode"] = ConvMode(conv_mode)


def get_kmap_mode() -> Any:
    return _stored["kmap_mode"]


def set_kmap_mode(kmap_mode: str) -> None:
    _store("kmap_mode", kmap_mode, ("hashmap_on_the_fly", "hashmap"))


def get_downsample_mode() -> Any:
    return _stored["downsample_mode"]


def set_downsample_mode(downsample_mode: str) -> None:
    _store("downsample_mode", downsample_mode, ("spconv", "minkowski"))


def _store(name: str, mode: str, modes: tuple[str, ...]) -> None:
    if mode not in modes:
        raise UsageError(f"[{name}] needs one of {modes}, but is {mode!r}")
    _stored[name] = mode


__getattr__ = not_provided(__name__)
