#include "backends/cpu/orders.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <numeric>
#include <span>

#include "backends/cpu/scratch.h"
#include "core/parallel.h"

namespace voxlace::cpu {
namespace {

constexpr std::int64_t kTaskRows = 8192;

/// For each word, the bits that can decide an order. One cannot if it is the same in every row, or
/// follows from the bit above it, as the copies of a small number's sign do.
std::vector<std::uint32_t> deciding_bits(const Array& words) {
  const std::int64_t width = words.cols();
  const auto* first = static_cast<const std::uint32_t*>(words.address());
  std::vector<std::uint32_t> masks;
  for (std::int64_t word = 0; word < width; ++word) {
    std::uint32_t varying = 0;
    std::uint32_t independent = 0;
    for (std::int64_t row = 0, rows = words.rows(); row < rows; ++row) {
      const std::uint32_t changed = first[row * width + word] ^ first[word];
      varying |= changed;
      independent |= changed ^ (changed >> 1);
    }
    masks.push_back(varying & independent);
  }
  return masks;
}

/// What each value of one byte of a word adds to a key.
struct ByteTable {
  int word;
  int shift;
  std::array<std::uint64_t, 256> parts{};
};

/// Tables that put `bits` in a key, from its bit `lowest` up.
std::vector<ByteTable> tables_of(std::span<const KeyBit> bits, int lowest) {
  std::vector<ByteTable> tables;
  for (const KeyBit& bit : bits) {
    const int shift = bit.place / 8 * 8;
    auto table = std::ranges::find_if(
        tables, [&](const ByteTable& t) { return t.word == bit.word && t.shift == shift; });
    if (table == tables.end()) table = tables.insert(table, {bit.word, shift});
    const std::uint64_t flip = bit.is_reversed ? 1 : 0;
    for (std::uint64_t byte = 0; byte < 256; ++byte)
      table->parts[byte] |= ((byte >> (bit.place - shift) & 1) ^ flip) << lowest;
    ++lowest;
  }
  return tables;
}

/// A stable counting sort by one digit. Returns where each of its values ends.
std::vector<std::uint32_t> sort_by_digit(std::span<const std::uint64_t> items, int lowest, int bits,
                                         std::uint64_t* out) {
  const std::uint64_t mask = (std::uint64_t{1} << bits) - 1;
  std::vector<std::uint32_t> starts(mask + 1);
  for (const std::uint64_t item : items) ++starts[item >> lowest & mask];
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0U);
  for (const std::uint64_t item : items) out[starts[item >> lowest & mask]++] = item;
  return starts;
}

void quicksort(std::uint64_t* items, std::size_t count) {
  hwy::Sorter()(items, count, hwy::SortAscending());
}

/// Groups the items by the digit that ends below their bit `top`, and sorts the groups in parallel.
void sort_in_groups(std::span<std::uint64_t> items, int top, std::uint64_t* spare) {
  constexpr int kDigit = 10;
  constexpr std::uint32_t kFewestInTask = 2048;
  std::vector<std::uint32_t> cuts{0};
  for (const std::uint32_t end : sort_by_digit(items, top - kDigit, kDigit, spare)) {
    if (end - cuts.back() >= kFewestInTask) cuts.push_back(end);
  }
  cuts.push_back(static_cast<std::uint32_t>(items.size()));
  parallel_tasks(std::ssize(cuts) - 1, get_num_threads(), [&](std::int64_t task, int /*thread*/) {
    const std::uint32_t first = cuts.data()[task];
    const std::uint32_t count = cuts.data()[task + 1] - first;
    std::copy_n(spare + first, count, items.data() + first);
    quicksort(items.data() + first, count);
  });
}

}  // namespace

// Two counting sorts take half the time of Highway's quicksort. Three do not beat it, nor do digits
// with more values than there are items.
void sort_keyed(const Context& ctx, std::span<std::uint64_t> items, int key_bits,
                int position_bits) {
  constexpr int kWidestDigit = 12;
  const int digit = (key_bits + 1) / 2;
  const bool suits_digits = digit <= kWidestDigit && items.size() >> digit != 0;
  if (!suits_digits && std::ssize(items) < 2 * kTaskRows)
    return quicksort(items.data(), items.size());
  const Scratch<std::uint64_t> spare(ctx, std::ssize(items));
  if (!suits_digits) return sort_in_groups(items, position_bits + key_bits, spare.data());
  sort_by_digit(items, position_bits, digit, spare.data());
  sort_by_digit({spare.data(), items.size()}, position_bits + digit, digit, items.data());
}

// Each pass sorts as much of the key as fits in 64 bits beside a position. One is nearly always
// enough.
Array order_by_bits(const Context& ctx, const Array& words, std::vector<KeyBit> bits) {
  const std::int64_t rows = words.rows();
  const std::int64_t width = words.cols();
  const auto* all = static_cast<const std::uint32_t*>(words.address());
  const std::vector<std::uint32_t> deciding = deciding_bits(words);
  std::erase_if(bits,
                [&](const KeyBit& bit) { return (deciding[bit.word] >> bit.place & 1) == 0; });

  Array out = ctx.empty({rows}, DType::int32);
  auto* order = out.data<std::int32_t>();
  std::iota(order, order + rows, 0);
  const Scratch<std::uint64_t> scratch(ctx, rows);
  std::uint64_t* keys = scratch.data();
  const auto position_bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(rows)));
  const std::uint64_t position_mask = (std::uint64_t{1} << position_bits) - 1;
  for (std::span<const KeyBit> left = bits; !left.empty();) {
    const auto taken = left.first(std::min<std::size_t>(left.size(), 64 - position_bits));
    left = left.subspan(taken.size());
    const std::vector<ByteTable> tables = tables_of(taken, position_bits);
    parallel_for(rows, kTaskRows, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        const std::uint32_t* row = all + order[i] * width;
        auto key = static_cast<std::uint64_t>(i);
        for (const ByteTable& table : tables)
          key |= table.parts[row[table.word] >> table.shift & 255];
        keys[i] = key;
      }
    });
    sort_keyed(ctx, {keys, keys + rows}, static_cast<int>(taken.size()), position_bits);
    for (std::int64_t i = 0; i < rows; ++i) keys[i] = order[keys[i] & position_mask];
    std::copy_n(keys, rows, order);
  }
  return out;
}

}  // namespace voxlace::cpu
