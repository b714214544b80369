#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <type_traits>

#include "backends/portable/packs.h"
#include "backends/portable/rows.h"
#include "core/parallel.h"

namespace voxlace::host {

/// Runs portable kernels on the CPU: in parallel, or for the reference serially and in double.
template <bool IsReference>
struct Executor {
  template <class T>
  using Sum = std::conditional_t<IsReference, double, Accumulator<T>>;

  template <class Kernel>
  static void for_each(const Context& /*ctx*/, std::int64_t count, const Kernel& kernel) {
    in_pieces(count, 4096, [&](std::int64_t begin, std::int64_t end) {
      const Kernel local =
          kernel;  // No store can alias a local copy, so its fields stay in registers.
      for (std::int64_t i = begin; i < end; ++i) local(i);
    });
  }

  template <class Kernel>
  static void for_each_span(const Context& /*ctx*/, std::int64_t rows, std::int64_t cols,
                            const Kernel& kernel) {
    in_pieces(rows * cols, 32768, [&](std::int64_t begin, std::int64_t end) {
      const Kernel local = kernel;
      for (std::int64_t row = begin / cols; row * cols < end; ++row) {
        portable::run_span(local, row, std::max<std::int64_t>(begin - row * cols, 0),
                           std::min(end - row * cols, cols));
      }
    });
  }

  template <class Kernel>
  static void for_each_row(const Context& ctx, const Array& rows, const Array& /*out*/,
                           const Kernel& kernel) {
    for_each(ctx, rows.rows(), [kernel](std::int64_t row) { kernel(row, portable::Alone()); });
  }

  static void exclusive_sum(const Context& /*ctx*/, const Array& counts) {
    const auto values = counts.span<std::int64_t>();
    std::exclusive_scan(values.begin(), values.end(), values.begin(), std::int64_t{0});
  }

  static portable::Groups group_entries(const Context& ctx, const Array& index,
                                        std::int64_t groups) {
    const portable::Groups out{ctx.zeros({groups + 2}, DType::int32),
                               ctx.empty({index.size()}, DType::int32)};
    const auto* group_of = index.data<std::int32_t>();
    const std::int64_t count = index.size();
    // Counted two slots ahead, so that filling moves each start into its place.
    auto* starts = out.starts.data<std::int32_t>();
    auto* entries = out.entries.data<std::int32_t>();
    const auto is_named = [&](std::int64_t i) { return group_of[i] >= 0 && group_of[i] < groups; };
    for (std::int64_t i = 0; i < count; ++i) {
      if (is_named(i)) ++starts[group_of[i] + 2];
    }
    std::partial_sum(starts, starts + groups + 2, starts);
    for (std::int64_t i = 0; i < count; ++i) {
      if (is_named(i)) entries[starts[group_of[i] + 1]++] = static_cast<std::int32_t>(i);
    }
    return out;
  }

 private:
  template <class Body>
  static void in_pieces(std::int64_t count, std::int64_t grain, const Body& body) {
    parallel_for(count, IsReference ? std::max<std::int64_t>(count, 1) : grain, body);
  }
};

}  // namespace voxlace::host
