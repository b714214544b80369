#include "backends/cuda/runtime.cuh"
#include "backends/cuda/tensor_map.cuh"

namespace voxlace::cuda {

TensorMap::TensorMap(Device device, const Source& source, unsigned box_width, unsigned box_lines)
    : box_bytes_(box_width * box_lines * source.value_bytes) {
  static const auto encode =
      driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  const unsigned line_bytes = box_width * source.value_bytes;
  const CUtensorMapSwizzle swizzle = line_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : line_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                        : CU_TENSOR_MAP_SWIZZLE_32B;
  const cuuint32_t box[] = {box_width, box_lines, 1};
  const cuuint32_t every_value[] = {1, 1, 1};
  const DeviceScope scope(device);
  const CUresult status = encode(
      &map_,
      source.value_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32, 3,
      const_cast<void*>(source.first), source.extents.data(), source.step_bytes.data(), box,
      every_value, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    fail<DeviceError>("cuda", "the driver refused a tensor map with error ", int{status});
}

}  // namespace voxlace::cuda
