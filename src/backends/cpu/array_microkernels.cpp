#include "backends/cpu/array_microkernels.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "backends/cpu/instruction_sets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/array_microkernels.cpp"
#include <hwy/foreach_target.h>  // Includes this file again for each instruction set.
#include <hwy/highway.h>
// After Highway has chosen its instruction sets.
#include <hwy/contrib/math/math-inl.h>

#include "backends/cpu/vector_sizes.h"

HWY_BEFORE_NAMESPACE();
namespace voxlace::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
constexpr std::int64_t kWidth = kLanes<float>;

// Highway's functions hold from kLeast to kGreatest. Other values go to the C library's.

struct Exp {
  static constexpr float kLeast = -80, kGreatest = 80;
  static Vector of(Vector x) { return hn::Exp(Tag(), x); }
  static float of(float x) { return std::exp(x); }
};

struct Log {
  static constexpr float kLeast = FLT_MIN, kGreatest = FLT_MAX;
  static Vector of(Vector x) { return hn::Log(Tag(), x); }
  static float of(float x) { return std::log(x); }
};

struct Sin {
  static constexpr float kLeast = -1000, kGreatest = 1000;
  static Vector of(Vector x) { return hn::Sin(Tag(), x); }
  static float of(float x) { return std::sin(x); }
};

struct Cos {
  static constexpr float kLeast = -1000, kGreatest = 1000;
  static Vector of(Vector x) { return hn::Cos(Tag(), x); }
  static float of(float x) { return std::cos(x); }
};

struct Tanh {
  static constexpr float kLeast = -40, kGreatest = 40;
  static Vector of(Vector x) { return hn::Tanh(Tag(), x); }
  static float of(float x) { return std::tanh(x); }
};

struct Sigmoid {
  static constexpr float kLeast = -80, kGreatest = 80;
  static Vector of(Vector x) {
    const Vector one = hn::Set(Tag(), 1);
    return hn::Div(one, hn::Add(one, Exp::of(hn::Neg(x))));
  }
  static float of(float x) { return 1 / (1 + std::exp(-x)); }
};

template <class F>
HWY_INLINE void apply_to_vector(const float* values, float* out) {
  const Vector x = hn::LoadU(Tag(), values);
  const auto holds =
      hn::And(hn::Ge(x, hn::Set(Tag(), F::kLeast)), hn::Le(x, hn::Set(Tag(), F::kGreatest)));
  hn::StoreU(F::of(hn::IfThenElse(holds, x, hn::Set(Tag(), 1))), Tag(), out);
  if (hn::AllTrue(Tag(), holds)) return;
  for (std::int64_t i = 0; i < kWidth; ++i) {
    if (!(values[i] >= F::kLeast && values[i] <= F::kGreatest)) out[i] = F::of(values[i]);
  }
}

/// The last values take a vector too, so that a result does not depend on its position.
template <class F>
void apply(const float* values, std::int64_t count, float* out) {
  const std::int64_t whole = count - count % kWidth;
  for (std::int64_t i = 0; i < whole; i += kWidth) apply_to_vector<F>(values + i, out + i);
  if (whole == count) return;
  float rest[2][kWidth] = {};
  std::copy(values + whole, values + count, rest[0]);
  apply_to_vector<F>(rest[0], rest[1]);
  std::copy_n(rest[1], count - whole, out + whole);
}

VectorFunction vector_function(Function function) {
  switch (function) {
    case Function::exp:
      return apply<Exp>;
    case Function::log:
      return apply<Log>;
    case Function::sin:
      return apply<Sin>;
    case Function::cos:
      return apply<Cos>;
    case Function::tanh:
      return apply<Tanh>;
    case Function::sigmoid:
      return apply<Sigmoid>;
    default:
      return nullptr;
  }
}

constexpr std::int64_t kPanelCols = 2 * kWidth;
constexpr std::int64_t kPanelDepth = 128;
constexpr int kTileRows = 6;

/// A block of the right operand, packed and padded with zeros.
struct Panel {
  HWY_ALIGN float values[kPanelDepth][kPanelCols];
  std::int64_t depth;
  std::int64_t cols;

  /// Adds its products with `Rows` rows of the left operand to those of `out`.
  template <int Rows>
  void add_products(const float* lhs, std::int64_t lhs_stride, float* out, std::int64_t out_stride,
                    bool is_first) const {
    Vector sums[Rows][2];
    for (auto& row : sums) row[0] = row[1] = hn::Zero(Tag());
    for (std::int64_t k = 0; k < depth; ++k) {
      const Vector low = hn::Load(Tag(), values[k]);
      const Vector high = hn::Load(Tag(), values[k] + kWidth);
      for (int row = 0; row < Rows; ++row) {
        const Vector factor = hn::Set(Tag(), lhs[row * lhs_stride + k]);
        sums[row][0] = hn::MulAdd(factor, low, sums[row][0]);
        sums[row][1] = hn::MulAdd(factor, high, sums[row][1]);
      }
    }
    HWY_ALIGN float tile[Rows][kPanelCols];
    for (int row = 0; row < Rows; ++row) {
      hn::Store(sums[row][0], Tag(), tile[row]);
      hn::Store(sums[row][1], Tag(), tile[row] + kWidth);
    }
    for (int row = 0; row < Rows; ++row, out += out_stride) {
      if (is_first && cols == kPanelCols) {
        std::copy_n(tile[row], kPanelCols, out);
      } else {
        for (std::int64_t i = 0; i < cols; ++i) out[i] = tile[row][i] + (is_first ? 0 : out[i]);
      }
    }
  }
};

void multiply(const float* lhs, const float* rhs, std::int64_t rows, std::int64_t depth,
              std::int64_t cols, float* out) {
  Panel panel;
  for (std::int64_t first = 0; first < depth; first += kPanelDepth) {
    panel.depth = std::min(kPanelDepth, depth - first);
    for (std::int64_t col = 0; col < cols; col += kPanelCols) {
      panel.cols = std::min(kPanelCols, cols - col);
      for (std::int64_t k = 0; k < panel.depth; ++k) {
        std::fill_n(panel.values[k], kPanelCols, 0);
        std::copy_n(rhs + (first + k) * cols + col, panel.cols, panel.values[k]);
      }
      for (std::int64_t row = 0; row < rows;) {
        const bool is_full = row + kTileRows <= rows;
        const auto add = is_full ? &Panel::add_products<kTileRows> : &Panel::add_products<1>;
        (panel.*add)(lhs + row * depth + first, depth, out + row * cols + col, cols, first == 0);
        row += is_full ? kTileRows : 1;
      }
    }
  }
}

}  // namespace

void list_array_microkernels(ArrayMicrokernels* all) { *all = {vector_function, multiply}; }

}  // namespace voxlace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlace::cpu {

HWY_EXPORT(list_array_microkernels);

ArrayMicrokernels array_microkernels() {
  ArrayMicrokernels all{};
  HWY_DYNAMIC_DISPATCH(list_array_microkernels)(&all);
  return all;
}

}  // namespace voxlace::cpu
#endif
