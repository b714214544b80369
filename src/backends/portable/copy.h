#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <type_traits>

#include "core/arithmetic.h"
#include "core/complex.h"
#include "voxlace/array.h"

namespace voxlace::portable {

struct alignas(16) SixteenBytes {
  std::uint64_t halves[2];
};

/// Visits a type of that many bytes: all that is needed to move values.
template <class Visitor>
void visit_size(std::size_t bytes, const Visitor& visitor) {
  switch (bytes) {
    case 1:
      return visitor.template operator()<std::uint8_t>();
    case 2:
      return visitor.template operator()<std::uint16_t>();
    case 4:
      return visitor.template operator()<std::uint32_t>();
    case 8:
      return visitor.template operator()<std::uint64_t>();
    default:
      return visitor.template operator()<SixteenBytes>();
  }
}

/// Whether values can be moved as that type. A complex number need only be aligned to its parts.
inline bool moves_whole(const Array& array) {
  return !is_complex(array.dtype()) ||
         reinterpret_cast<std::uintptr_t>(array.address()) % size_of(array.dtype()) == 0;
}

/// The axes of a copy, innermost first, merged wherever both sides are contiguous.
struct CopyShape {
  struct Axis {
    std::int64_t extent = 1;
    std::int64_t source_step = 1;
    std::int64_t target_step = 1;
  };

  Axis axes[kMaxRank];
  int rank = 0;

  CopyShape(const Array& source, const Array& target) {
    for (int i = source.rank() - 1; i >= 0; --i) {
      const Axis axis{source.shape()[i], source.strides()[i], target.strides()[i]};
      if (axis.extent == 1) continue;
      if (rank > 0 && continues(axes[rank - 1], axis)) {
        axes[rank - 1].extent *= axis.extent;
      } else {
        axes[rank++] = axis;
      }
    }
  }

  /// Takes adjacent values as one while the layout allows it, and returns their size in bytes.
  std::size_t widen(std::size_t bytes, const void* source, const void* target) {
    if (axes[0].source_step != 1 || axes[0].target_step != 1) return bytes;
    auto counts = static_cast<std::uint64_t>(axes[0].extent);
    for (int i = 1; i < rank; ++i)
      counts |= static_cast<std::uint64_t>(axes[i].source_step | axes[i].target_step);
    const std::uint64_t multiples = counts * bytes | reinterpret_cast<std::uintptr_t>(source) |
                                    reinterpret_cast<std::uintptr_t>(target);
    const std::size_t wide =
        std::max(bytes, std::size_t{1} << std::countr_zero(multiples | sizeof(SixteenBytes)));
    const auto factor = static_cast<std::int64_t>(wide / bytes);
    axes[0].extent /= factor;
    for (int i = 1; i < rank; ++i)
      axes[i] = {axes[i].extent, axes[i].source_step / factor, axes[i].target_step / factor};
    return wide;
  }

  [[nodiscard]] std::int64_t cols() const { return axes[0].extent; }
  [[nodiscard]] std::int64_t rows() const {
    std::int64_t rows = 1;
    for (int i = 1; i < rank; ++i) rows *= axes[i].extent;
    return rows;
  }

 private:
  static bool continues(const Axis& inner, const Axis& outer) {
    return outer.source_step == inner.source_step * inner.extent &&
           outer.target_step == inner.target_step * inner.extent;
  }
};

template <class From, class To>
struct Copy {
  const From* source;
  To* target;
  CopyShape shape;

  VOXLACE_HD void operator()(std::int64_t row, std::int64_t first, std::int64_t last) const {
    const From* from = source;
    To* to = target;
    for (int i = 1; i < shape.rank; ++i) {
      const bool outermost = i + 1 == shape.rank;
      const std::int64_t at = outermost ? row : row % shape.axes[i].extent;
      if (!outermost) row /= shape.axes[i].extent;
      from += at * shape.axes[i].source_step;
      to += at * shape.axes[i].target_step;
    }
    const CopyShape::Axis inner = shape.axes[0];
    if (inner.source_step == 1 && inner.target_step == 1) {
      for (std::int64_t col = first; col < last; ++col) to[col] = convert(from[col]);
    } else {
      for (std::int64_t col = first; col < last; ++col) {
        to[col * inner.target_step] = convert(from[col * inner.source_step]);
      }
    }
  }

  VOXLACE_HD static To convert(From value) {
    if constexpr (std::is_same_v<From, To>) {
      return value;
    } else {
      return rounded<To>(static_cast<Accumulator<From>>(value));
    }
  }
};

}  // namespace voxlace::portable
