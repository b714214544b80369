#pragma once

#include <atomic>
#include <cstdint>

#include "backends/portable/sparse/entries.h"

namespace voxlace::portable {

/// word = max(word, value), atomically.
template <class Word>
VOXLACE_HD void raise_to(Word& word, Word value) {
#ifdef __CUDA_ARCH__
  using Native = std::conditional_t<sizeof(Word) == 8, unsigned long long, unsigned>;
  if (word < value) atomicMax(reinterpret_cast<Native*>(&word), Native{value});
#else
  const std::atomic_ref highest(word);
  for (Word seen = highest; seen < value && !highest.compare_exchange_weak(seen, value);) {
  }
#endif
}

/// Keeps the lowest place in a record's `position`, complemented so that zero stands for none.
VOXLACE_HD inline void report_place(SparseFaultRecord& record, std::int64_t place) {
  raise_to(record.position, ~static_cast<std::uint64_t>(place));
}

/// The places that can be wrong, in order: the counts (`indptr` or `active_nnz`), then the entries.
struct FaultPlaces {
  Entries entries;
  SparseFaultRecord* record;

  [[nodiscard]] VOXLACE_HD std::int64_t counts() const {
    if (entries.is_csr) return entries.height + 1;
    return entries.active.data != nullptr ? entries.items : 0;
  }

  [[nodiscard]] VOXLACE_HD SparseFaultRecord examine(std::int64_t place) const {
    return place < counts() ? examine_count(place) : examine_entry(place - counts());
  }

 private:
  [[nodiscard]] VOXLACE_HD SparseFaultRecord examine_count(std::int64_t i) const {
    const std::int64_t count = entries.is_csr ? entries.rows[i] : entries.active[i];
    const auto fault = [&](SparseFault kind, std::int64_t limit) {
      return SparseFaultRecord{kind, 0, static_cast<std::uint64_t>(i), -1, count, limit};
    };
    if (!entries.is_csr) {
      const bool fits = count >= 0 && count <= entries.nnz;
      return fault(fits ? SparseFault::none : SparseFault::active_nnz, entries.nnz);
    }
    if (i == 0) return fault(count == 0 ? SparseFault::none : SparseFault::indptr_start, 0);
    if (count > entries.nnz) return fault(SparseFault::indptr_beyond, entries.nnz);
    const std::int64_t before = entries.rows[i - 1];
    return fault(count < before ? SparseFault::indptr_falls : SparseFault::none, before);
  }

  [[nodiscard]] VOXLACE_HD SparseFaultRecord examine_entry(std::int64_t at) const {
    if (entries.is_padding(at)) return {};
    const auto fault = [&](SparseFault kind, std::int64_t index, std::int64_t limit) {
      const std::int64_t item = entries.item_of(at);
      const auto position = static_cast<std::uint64_t>(at - item * entries.nnz);
      return SparseFaultRecord{kind, 0, position, entries.items > 1 ? item : -1, index, limit};
    };
    if (!entries.is_csr) {
      const std::int64_t row = entries.rows[at];
      if (row < 0 || row >= entries.height) return fault(SparseFault::row, row, entries.height);
    }
    const std::int64_t col = entries.cols[at];
    if (col >= 0 && col < entries.width) return {};
    return fault(entries.is_csr ? SparseFault::index : SparseFault::col, col, entries.width);
  }
};

struct FindFirstFault {
  FaultPlaces places;

  VOXLACE_HD void operator()(std::int64_t place) const {
    if (places.examine(place).kind != SparseFault::none) report_place(*places.record, place);
    const Entries& entries = places.entries;
    const std::int64_t at = place - places.counts();
    if (!entries.is_csr && at > 0 && !entries.is_padding(at) &&
        entries.rows[at] < entries.rows[at - 1]) {
      raise_to(places.record->rows_fall, 1U);
    }
  }
};

struct DescribeFirstFault {
  FaultPlaces places;

  VOXLACE_HD void operator()(std::int64_t /*only*/) const {
    SparseFaultRecord& record = *places.record;
    if (record.position != 0) record = places.examine(static_cast<std::int64_t>(~record.position));
  }
};

struct CopyIndices {
  IndexView source;
  const SparseFaultRecord* faults;
  IndexView target;

  VOXLACE_HD void operator()(std::int64_t i) const {
    target.set(i, faults != nullptr && faults->has_bad_index() ? 0 : source[i]);
  }
};

}  // namespace voxlace::portable
