#pragma once

#include <bit>
#include <cub/device/device_scan.cuh>

#include "backends/cuda/argsort.cuh"
#include "backends/cuda/for_each.cuh"
#include "backends/cuda/row_team.cuh"
#include "backends/portable/rows.h"
#include "backends/portable/search.h"

namespace voxlace::cuda {

/// With a `Width`, `cols` counts packs.
template <class Kernel, int Width = 1>
struct EachElement {
  std::int64_t cols;
  Kernel kernel;

  __device__ void operator()(std::int64_t i) const {
    const std::int64_t row =
        (i | cols) >> 32 == 0 ? static_cast<unsigned>(i) / static_cast<unsigned>(cols) : i / cols;
    const std::int64_t col = i - row * cols;
    if constexpr (Width == 1) {
      portable::run_span(kernel, row, col, col + 1);
    } else {
      kernel.template pack<Width>(row, col * Width);
    }
  }
};

template <class Kernel>
struct EachRow {
  RowTeam team;
  Kernel kernel;

  __device__ void operator()(std::int64_t i) const { kernel(i >> (__ffs(team.size) - 1), team); }
};

struct FindGroupStarts {
  StoredKeys groups;
  const std::int32_t* entries;
  std::int32_t* starts;

  __device__ void operator()(std::int64_t group) const {
    starts[group] = portable::partition_point(
        0, groups.count, [&](int place) { return groups.keys[entries[place]] < group; });
  }
};

/// See portable/arrays.h.
struct Executor {
  template <class T>
  using Sum = Accumulator<T>;

  template <class Kernel>
  static void for_each(const Context& ctx, std::int64_t count, const Kernel& kernel) {
    cuda::for_each(ctx, count, kernel);
  }

  template <class Kernel>
  static void for_each_span(const Context& ctx, std::int64_t rows, std::int64_t cols,
                            const Kernel& kernel) {
    if constexpr (requires { kernel.addresses(); }) {
      if (cols % Kernel::kWidth == 0 && kernel.addresses() % 16 == 0) {
        const std::int64_t packs = cols / Kernel::kWidth;
        return cuda::for_each(ctx, rows * packs,
                              EachElement<Kernel, Kernel::kWidth>{packs, kernel});
      }
    }
    cuda::for_each(ctx, rows * cols, EachElement<Kernel>{cols, kernel});
  }

  template <class Kernel>
  static void for_each_row(const Context& ctx, const Array& rows, const Array& out,
                           const Kernel& kernel) {
    const RowTeam team(rows, out);
    cuda::for_each(ctx, rows.rows() * team.size, EachRow<Kernel>{team, kernel});
  }

  static void exclusive_sum(const Context& ctx, const Array& counts) {
    const DeviceScope scope(ctx.device());
    std::size_t bytes = 0;
    const auto scan = [&](void* scratch) {
      check(cub::DeviceScan::ExclusiveSum(scratch, bytes, counts.data<std::int64_t>(),
                                          static_cast<int>(counts.size()), stream_of(ctx)));
    };
    scan(nullptr);
    scan(ctx.empty({static_cast<std::int64_t>(bytes)}, DType::uint8).address());
  }

  static portable::Groups group_entries(const Context& ctx, const Array& index,
                                        std::int64_t groups) {
    // Read as unsigned, every entry that names no group sorts after those that do.
    const auto nowhere = static_cast<std::uint32_t>(groups);
    const StoredKeys keys{static_cast<const std::uint32_t*>(index.address()),
                          static_cast<int>(index.size()), static_cast<int>(std::bit_width(nowhere)),
                          nowhere};
    const portable::Groups out{ctx.empty({groups + 1}, DType::int32),
                               argsort(ctx, index.size(), keys)};
    for_each(
        ctx, groups + 1,
        FindGroupStarts{keys, out.entries.data<std::int32_t>(), out.starts.data<std::int32_t>()});
    return out;
  }
};

}  // namespace voxlace::cuda
