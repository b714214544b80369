#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "backends/portable/sparse/entries.h"

namespace voxlace::cpu {

/// Gives the rows and columns of a pattern, or of its transpose, as int32 and a block at a time.
/// One loop then serves both formats and index types, and has no branch for the end of a row.
class EntryReader {
 public:
  static constexpr std::int64_t kBlock = 2048;
  /// Copies of its number that each row writes, however short it is.
  static constexpr std::int64_t kBurst = 16;
  using Buffer = std::array<std::int32_t, kBlock + kBurst>;
  using Block = std::span<const std::int32_t>;

  /// Whether there is one pattern, and int32 holds its sizes.
  [[nodiscard]] static bool can_read(const sparse::Indices& indices);

  explicit EntryReader(const sparse::Indices& indices, bool transposed = false);

  /// The entries before the padding: none, if an index is bad.
  [[nodiscard]] std::int64_t count() const { return count_; }

  /// Of the entries from `first` on: `kBlock` of them, or those before `last`.
  [[nodiscard]] Block rows(std::int64_t first, std::int64_t last, Buffer& buffer) const {
    return read(!is_transposed_, first, std::min(kBlock, last - first), buffer);
  }
  [[nodiscard]] Block cols(std::int64_t first, std::int64_t last, Buffer& buffer) const {
    return read(is_transposed_, first, std::min(kBlock, last - first), buffer);
  }

  /// Calls `body(position, rows, cols)` for each block from `first` to before `last`.
  template <class Body>
  void for_each_block(std::int64_t first, std::int64_t last, const Body& body) const {
    Buffer of_rows;
    Buffer of_cols;
    for (; first < last; first += kBlock)
      body(first, rows(first, last, of_rows), cols(first, last, of_cols));
  }

  /// The entries' rows, and where each column starts in them.
  struct Columns {
    Block starts;
    const std::int32_t* rows;
  };
  /// The arrays themselves, if this is the transpose of an int32 CSR.
  [[nodiscard]] std::optional<Columns> columns() const;

 private:
  Block read(bool wants_rows, std::int64_t first, std::int64_t size, Buffer& buffer) const;

  portable::Entries entries_;
  std::int64_t count_;
  bool is_transposed_;
};

/// Writes `block` into an int32 or int64 array, from `first` on.
void store_indices(EntryReader::Block block, const Array& target, std::int64_t first);

}  // namespace voxlace::cpu
