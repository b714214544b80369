#include "backends/cpu/array_microkernels.h"

#include <algorithm>

#include "backends/cpu/instruction_sets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/array_microkernels.cpp"
#include <hwy/foreach_target.h>  // Includes this file again for each instruction set.
#include <hwy/highway.h>

#include "backends/cpu/vector_sizes.h"

HWY_BEFORE_NAMESPACE();
namespace voxlace::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
constexpr std::int64_t kWidth = kLanes<float>;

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
}  // namespace voxlace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlace::cpu {

HWY_EXPORT(multiply);

void multiply_matrices(const float* lhs, const float* rhs, std::int64_t rows, std::int64_t depth,
                       std::int64_t cols, float* out) {
  HWY_DYNAMIC_DISPATCH(multiply)(lhs, rhs, rows, depth, cols, out);
}

}  // namespace voxlace::cpu
#endif
