#include "backends/portable/cells.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/elementwise_microkernels.h"
#include "backends/cpu/kernels.h"
#include "backends/host/executor.h"
#include "backends/portable/array_math/scalars.h"

namespace voxlace::cpu {
namespace {

constexpr std::int64_t kTileRows = 128;

/// Tries `shortcut(first, last)` on each tile of the `plain` first rows. A tile that it declines,
/// and the rest of `count`, go to the kernel.
template <class Kernel, class Shortcut>
void with_shortcut(std::int64_t count, std::int64_t plain, const Kernel& kernel,
                   const Shortcut& shortcut) {
  parallel_for(count, 64 * kTileRows, [&](std::int64_t begin, std::int64_t end) {
    const Kernel local = kernel;
    for (std::int64_t first = begin; first < end; first += kTileRows) {
      const std::int64_t last = std::min(first + kTileRows, end);
      if (last <= plain && shortcut(first, last)) continue;
      for (std::int64_t row = first; row < last; ++row) local(row);
    }
  });
}

/// Takes packed rows that hold no fault through loops that compile to vectors.
struct Executor : host::Executor<false> {
  using host::Executor<false>::for_each;

  static void for_each(const Context& /*ctx*/, std::int64_t count, const portable::LoadCells& k) {
    if (k.coords.dtype == DType::int64) return load<std::int64_t>(count, k);
    load<std::int32_t>(count, k);
  }

  template <class T>
  static void load(std::int64_t count, const portable::LoadCells& k) {
    const int width = k.cells.width;
    const bool is_plain =
        k.coords.dtype == dtype_of<T>() && k.coords.row_step == width && k.coords.col_step == 1;
    with_shortcut(count, is_plain ? k.active.count({}) : 0, k, [&](auto first, auto last) {
      const T* values = static_cast<const T*>(k.coords.data) + first * width;
      std::int32_t* cells = k.cells.data + first * width;
      const std::int64_t size = (last - first) * width;
      std::uint64_t beyond_int32 = 0;
      for (std::int64_t i = 0; i < size; ++i) {
        cells[i] = static_cast<std::int32_t>(values[i]);
        if constexpr (sizeof(T) > 4)
          beyond_int32 |= static_cast<std::uint64_t>(values[i]) + 0x80000000U;
      }
      std::int32_t batch_bits = 0;
      for (std::int64_t i = 0; i < size; i += width) batch_bits |= cells[i];
      return batch_bits >= 0 && beyond_int32 >> 32 == 0;
    });
  }

  template <class Real>
  static void for_each(const Context& /*ctx*/, std::int64_t count,
                       const portable::VoxelFractions<Real>& k) {
    const portable::GridPoints<Real>& points = k.points;
    Real origins[kTileRows * kMaxDims];
    Real sizes[kTileRows * kMaxDims];
    for (int i = 0; i < kTileRows * points.dims; i += points.dims) {
      std::copy_n(points.origin, points.dims, origins + i);
      std::copy_n(points.voxel_size, points.dims, sizes + i);
    }
    const bool is_plain = points.row_step == points.dims && points.axis_step == 1;
    with_shortcut(count, is_plain ? points.active.count({}) : 0, k, [&](auto first, auto last) {
      const Real* positions = points.positions + first * points.dims;
      float* out = k.out + first * points.dims;
      const std::int64_t values = (last - first) * points.dims;
      if constexpr (std::is_same_v<Real, float>) {
        find_fractions(positions, origins, sizes, values, out);
      } else {
        for (std::int64_t i = 0; i < values; ++i) {
          const Real u = (positions[i] - origins[i]) / sizes[i];
          out[i] = static_cast<float>(u - portable::scalars::floor(u));
        }
      }
      int faults = 0;
      for (std::int64_t i = 0; i < values; ++i) faults |= std::isnan(out[i]) ? 1 : 0;
      return faults == 0;
    });
  }
};

}  // namespace

const CellKernels& cell_kernels() {
  static const portable::Cells<Executor> kernels;
  return kernels;
}

}  // namespace voxlace::cpu
