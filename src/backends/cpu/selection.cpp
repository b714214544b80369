#include "backends/portable/selection.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/orders.h"
#include "backends/host/executor.h"

namespace voxlace {
namespace {

/// Keeps and drops rows without a branch, which a random mask would make the processor miss.
struct Executor : host::Executor<false> {
  using Plain = host::Executor<false>;
  using Plain::for_each;

  static void for_each(const Context& ctx, std::int64_t count, const portable::MarkedCells& k) {
    Plain::for_each(ctx, count, [k](std::int64_t row) {
      const std::int32_t kept = -static_cast<std::int32_t>(k.marks(row) != k.dropped);
      Cell cell = k.source[row];
      for (std::int32_t& value : cell.at) value &= kept;
      cell.at[0] |= ~kept;
      k.cells.store(row, cell);
    });
  }

  /// Most children are absent, and skip the kernel. All those of a bad occupancy go to it.
  static void for_each(const Context& ctx, std::int64_t slots, const portable::ChildCells& k) {
    const int dims = k.parents.width - 1;
    Plain::for_each(ctx, slots >> dims, [k, dims](std::int64_t parent) {
      const std::int64_t first = parent << dims;
      for (int child = 0; child < 1 << dims; ++child) k.cells.store(first + child, Cell::absent());
      const auto given = static_cast<std::uint64_t>(k.occupancy(parent));
      std::uint64_t bits = given >> (1 << dims) == 0 ? given : (1U << (1 << dims)) - 1;
      for (; bits != 0; bits &= bits - 1) k(first + std::countr_zero(bits));
    });
  }

  static void for_each(const Context& ctx, std::int64_t count, const portable::CloseGaps& kernel) {
    if (kernel.active_rows != nullptr) return Plain::for_each(ctx, count, kernel);
    // Without padding, only the cells that are present have work.
    constexpr std::int64_t kTaskRows = 4096;
    parallel_for(kernel.source_rows, kTaskRows, [&](std::int64_t begin, std::int64_t end) {
      const portable::CloseGaps k = kernel;
      std::int32_t present[kTaskRows];
      std::int64_t found = 0;
      for (std::int64_t row = begin; row < end; ++row) {
        present[found] = static_cast<std::int32_t>(row);
        found += k.ranks[row + 1] - k.ranks[row];
      }
      for (std::int64_t i = 0; i < found; ++i) k(present[i]);
    });
  }
};

/// Reads the word as unsigned, which for a batch index puts absent cells last.
void append_word(std::vector<cpu::KeyBit>& bits, int word) {
  for (int place = 0; place < 32; ++place) bits.push_back({word, place});
}

}  // namespace

// A CPU sorts whole keys sooner than digit by digit.

template <>
Array portable::Selections<Executor>::morton_order(const Context& ctx, const Array& cells) const {
  std::vector<cpu::KeyBit> bits;
  for (int place = 0; place < 32; ++place) {
    for (int axis = 1; axis < cells.cols(); ++axis) bits.push_back({axis, place, place == 31});
  }
  append_word(bits, 0);
  return cpu::order_by_bits(ctx, cells, bits);
}

template <>
Array portable::Selections<Executor>::score_order(const Context& ctx, const Array& cells,
                                                  const Array& scores, std::int64_t items,
                                                  Array& starts) const {
  const std::int64_t rows = cells.rows();
  const int width = 1 + static_cast<int>(size_of(scores.dtype()) / 4);
  const Array words = ctx.empty({rows, width}, DType::int32);
  const ItemKey item_of{CellRows(cells)};
  visit_among<float, double>(scores.dtype(), [&]<class Real>() {
    const ScoreKey<Real> digit_of{scores.data<Real>()};
    auto* first = static_cast<std::uint32_t*>(words.address());
    Executor::for_each(ctx, rows, [=](std::int64_t row) {
      std::uint32_t* word = first + row * width;
      for (int place = 0; place < ScoreKey<Real>::kPlaces; place += 2)
        *word++ = digit_of(row, place) | digit_of(row, place + 1) << kOrderDigitBits;
      *word = item_of(row, 0);
    });
  });
  std::vector<cpu::KeyBit> bits;
  for (int word = 0; word < width; ++word) append_word(bits, word);
  Array order = cpu::order_by_bits(ctx, words, bits);

  starts = ctx.empty({items + 1}, DType::int32);
  const auto sorted = order.span<std::int32_t>();
  for (std::int64_t item = 0; item <= items; ++item) {
    const auto is_earlier = [&](std::int32_t row) { return item_of(row, 0) < item; };
    starts.data<std::int32_t>()[item] = static_cast<std::int32_t>(
        std::ranges::partition_point(sorted, is_earlier) - sorted.begin());
  }
  return order;
}

const SelectionKernels& cpu::selection_kernels() {
  static const portable::Selections<Executor> kernels;
  return kernels;
}

}  // namespace voxlace
