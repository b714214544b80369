"""MinkowskiEngine 0.5.4 on voxlace. `voxlace.compat.install()` gives it the original's name."""

# ruff: noqa: F401
from voxlace import cuda_is_available as is_cuda_available
from voxlace.compat._install import MINKOWSKI_FILES
from voxlace.compat._missing import not_provided, stand_for_files
from voxlace.compat.minkowski import MinkowskiFunctional, _compile, _forms, modules, utils
from voxlace.compat.minkowski._common import (
    convert_to_int_list,
    convert_to_int_tensor,
    cuda_version,
    get_gpu_memory_info,
    set_gpu_allocator,
)
from voxlace.compat.minkowski._convolution import (
    MinkowskiChannelwiseConvolution,
    MinkowskiConvolution,
    MinkowskiConvolutionBase,
    MinkowskiConvolutionTranspose,
    MinkowskiGenerativeConvolutionTranspose,
)
from voxlace.compat.minkowski._dense import (
    MinkowskiToDenseTensor,
    MinkowskiToFeature,
    MinkowskiToSparseTensor,
    dense_coordinates,
    to_sparse,
    to_sparse_all,
)
from voxlace.compat.minkowski._enums import (
    BroadcastMode,
    ConvolutionMode,
    CoordinateMapType,
    GPUMemoryAllocatorType,
    MinkowskiAlgorithm,
    PoolingMode,
    RegionType,
    SparseTensorOperationMode,
    SparseTensorQuantizationMode,
)
from voxlace.compat.minkowski._functions import (
    MinkowskiBroadcastFunction,
    MinkowskiConvolutionFunction,
    MinkowskiConvolutionTransposeFunction,
    MinkowskiDirectMaxPoolingFunction,
    MinkowskiGlobalPoolingFunction,
    MinkowskiInstanceNormFunction,
    MinkowskiInterpolationFunction,
    MinkowskiLocalPoolingFunction,
    MinkowskiLocalPoolingTransposeFunction,
    MinkowskiPruningFunction,
    MinkowskiUnionFunction,
)
from voxlace.compat.minkowski._global import (
    MinkowskiBroadcast,
    MinkowskiBroadcastAddition,
    MinkowskiBroadcastBase,
    MinkowskiBroadcastConcatenation,
    MinkowskiBroadcastMultiplication,
    MinkowskiGlobalAvgPooling,
    MinkowskiGlobalMaxPooling,
    MinkowskiGlobalPooling,
    MinkowskiGlobalSumPooling,
)
from voxlace.compat.minkowski._kernel import KernelGenerator, get_kernel_volume
from voxlace.compat.minkowski._key import CoordinateMapKey
from voxlace.compat.minkowski._layer import MinkowskiModuleBase, MinkowskiNetwork
from voxlace.compat.minkowski._manager import CoordinateManager
from voxlace.compat.minkowski._normalization import (
    MinkowskiBatchNorm,
    MinkowskiInstanceNorm,
    MinkowskiStableInstanceNorm,
    MinkowskiSyncBatchNorm,
)
from voxlace.compat.minkowski._pooling import (
    MinkowskiAvgPooling,
    MinkowskiMaxPooling,
    MinkowskiPoolingBase,
    MinkowskiPoolingTranspose,
    MinkowskiSumPooling,
)
from voxlace.compat.minkowski._rowwise import (
    MinkowskiAlphaDropout,
    MinkowskiCELU,
    MinkowskiDropout,
    MinkowskiELU,
    MinkowskiGELU,
    MinkowskiHardshrink,
    MinkowskiHardsigmoid,
    MinkowskiHardswish,
    MinkowskiHardtanh,
    MinkowskiLeakyReLU,
    MinkowskiLinear,
    MinkowskiLogSigmoid,
    MinkowskiLogSoftmax,
    MinkowskiNonlinearityBase,
    MinkowskiPReLU,
    MinkowskiReLU,
    MinkowskiReLU6,
    MinkowskiRReLU,
    MinkowskiSELU,
    MinkowskiSigmoid,
    MinkowskiSiLU,
    MinkowskiSinusoidal,
    MinkowskiSoftmax,
    MinkowskiSoftmin,
    MinkowskiSoftplus,
    MinkowskiSoftshrink,
    MinkowskiSoftsign,
    MinkowskiTanh,
    MinkowskiTanhshrink,
    MinkowskiThreshold,
)
from voxlace.compat.minkowski._sets import MinkowskiInterpolation, MinkowskiPruning, MinkowskiUnion
from voxlace.compat.minkowski._sharing import (
    clear_global_coordinate_manager,
    global_coordinate_manager,
    set_global_coordinate_manager,
    set_sparse_tensor_operation_mode,
    sparse_tensor_operation_mode,
)
from voxlace.compat.minkowski._spmm import MinkowskiSPMMAverageFunction, MinkowskiSPMMFunction, spmm
from voxlace.compat.minkowski._stacks import (
    MinkowskiStackCat,
    MinkowskiStackMean,
    MinkowskiStackSum,
    MinkowskiStackVar,
    cat,
    mean,
    sum,
    var,
)
from voxlace.compat.minkowski._tensor import SparseTensor, TensorField

__version__ = "0.5.4"

set_memory_manager_backend = set_gpu_allocator
cudart_version = cuda_version

# MinkowskiEngineBackend._C is this package too.
quantize_np = quantize_th = utils.quantization.quantize
quantize_label_np = quantize_label_th = utils.quantization.quantize_label

stand_for_files(__name__, MINKOWSKI_FILES + " _C")
stand_for_files(__name__, "_field")  # Fields pickled by 0.1.0 name this module.

__getattr__ = not_provided(__name__)
