"""The functions behind the layers."""

# ruff: noqa: F401
from voxlace.compat._missing import not_provided, stand_for_files
from voxlace.compat.torchsparse.nn.functional import conv_config
from voxlace.compat.torchsparse.nn.functional._rowwise import (
    global_avg_pool,
    global_max_pool,
    leaky_relu,
    relu,
    silu,
    spcrop,
)
from voxlace.compat.torchsparse.nn.functional.conv import conv3d
from voxlace.compat.torchsparse.nn.functional.conv_config import (
    ConvMode,
    Dataflow,
    get_conv_mode,
    get_default_conv_config,
    get_downsample_mode,
    get_kmap_mode,
    set_conv_mode,
    set_downsample_mode,
    set_global_conv_config,
    set_kmap_mode,
)
from voxlace.compat.torchsparse.nn.functional.devoxelize import (
    calc_ti_weights,
    spcount,
    spdevoxelize,
    spvoxelize,
)
from voxlace.compat.torchsparse.nn.functional.hash import sphash, sphashquery

stand_for_files(__name__, "activation count crop pooling query voxelize")
__getattr__ = not_provided(__name__)
