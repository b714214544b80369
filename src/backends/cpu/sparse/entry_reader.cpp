#include "backends/cpu/sparse/entry_reader.h"

#include "core/arithmetic.h"

namespace voxlace::cpu {
namespace {

std::int64_t stored_count(const portable::Entries& entries) {
  if (entries.faults != nullptr && entries.faults->has_bad_index()) return 0;
  if (entries.is_csr) return entries.rows[entries.height];
  return entries.active.data != nullptr ? entries.active[0] : entries.nnz;
}

template <class Index>
void expand(const Index* indptr, std::int64_t row, std::int64_t first, std::int64_t size,
            std::int32_t* out) {
  for (std::int64_t at = 0; at < size; ++row) {
    const std::int64_t end = std::min(indptr[row + 1] - first, size);
    do {
      std::fill_n(out + at, EntryReader::kBurst, static_cast<std::int32_t>(row));
      at += EntryReader::kBurst;
    } while (at < end);
    at = end;
  }
}

}  // namespace

bool EntryReader::can_read(const sparse::Indices& indices) {
  return !indices.items() &&
         fits_int32(std::max({indices.shape[0], indices.shape[1], indices.nnz()}));
}

EntryReader::EntryReader(const sparse::Indices& indices, bool transposed)
    : entries_(indices), count_(stored_count(entries_)), is_transposed_(transposed) {}

std::optional<EntryReader::Columns> EntryReader::columns() const {
  if (!entries_.is_csr || !is_transposed_ || entries_.rows.is_wide || entries_.cols.is_wide)
    return {};
  return Columns{Block(static_cast<const std::int32_t*>(entries_.rows.data), entries_.height + 1),
                 static_cast<const std::int32_t*>(entries_.cols.data)};
}

EntryReader::Block EntryReader::read(bool wants_rows, std::int64_t first, std::int64_t size,
                                     Buffer& buffer) const {
  const portable::IndexView source = wants_rows ? entries_.rows : entries_.cols;
  const auto* narrow = static_cast<const std::int32_t*>(source.data);
  const auto* wide = static_cast<const std::int64_t*>(source.data);
  if (wants_rows && entries_.is_csr) {
    const std::int64_t row = portable::row_of(source, entries_.height, first);
    source.is_wide ? expand(wide, row, first, size, buffer.data())
                   : expand(narrow, row, first, size, buffer.data());
  } else if (source.is_wide) {
    std::copy_n(wide + first, size, buffer.data());
  } else {
    return {narrow + first, narrow + first + size};
  }
  return {buffer.data(), buffer.data() + size};
}

void store_indices(EntryReader::Block block, const Array& target, std::int64_t first) {
  visit_among<std::int32_t, std::int64_t>(target.dtype(), [&]<class Index>() {
    std::ranges::copy(block, target.data<Index>() + first);
  });
}

}  // namespace voxlace::cpu
