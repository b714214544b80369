#include "backends/fault_log.h"

#include <algorithm>
#include <utility>

#include "backends/backend.h"

namespace voxlace {

FaultLog::FaultLog(const Context& ctx, std::string_view where, std::string_view item,
                   std::optional<std::int64_t> capacity, Array coords)
    : words_(ctx.empty({Faults::kWords}, DType::uint32)),
      coords_(std::move(coords)),
      where_(where),
      item_(item),
      capacity_(capacity) {
  backend_of(ctx).device.fill_bytes(ctx, words_, 0xff);
}

FaultLog FaultLog::stating(const Context& ctx, std::string_view where, std::string message,
                           Array coords) {
  const FaultLog log(ctx, where, "row", std::nullopt, std::move(coords));
  log.shared_->message = std::move(message);
  return log;
}

std::int64_t FaultLog::check(const Context& ctx) const {
  shared_->is_clean = false;
  const auto words = to_vector<std::uint32_t>(ctx, words_);
  const auto row_of = [&](Fault fault) {
    return static_cast<std::int32_t>(words[static_cast<std::size_t>(fault)]);
  };
  const auto cell_at = [&](std::int32_t row) {
    const auto cell = to_vector<std::int32_t>(ctx, coords_.slice(0, row, row + 1));
    return Shape(cell.begin(), cell.end());
  };
  const auto lowest = static_cast<std::int32_t>(
      *std::min_element(words.begin(), words.begin() + Faults::kDistinctWord));
  if (lowest >= 0 && !shared_->message.empty()) {
    if (!coords_.defined()) fail<ValueError>(where_, shared_->message);
    fail<ValueError>(where_, item_, " ", lowest, ", ", cell_at(lowest), ", ", shared_->message);
  }
  if (row_of(Fault::active_rows) >= 0) {
    fail<ValueError>(where_, "active_rows must be from 0 to the number of ", item_, "s, ",
                     row_of(Fault::active_rows));
  }
  if (const auto row = row_of(Fault::beyond_int32); row >= 0) {
    fail<ValueError>(where_, item_, " ", row, " gives a coordinate that does not fit int32");
  }
  if (const auto row = row_of(Fault::negative_batch); row >= 0) {
    fail<ValueError>(where_, item_, " ", row, " has a negative batch index");
  }
  if (const auto row = row_of(Fault::no_such_row); row >= 0) {
    fail<ValueError>(where_, "rows[", row, "] must be from 0 to before the count of real rows");
  }
  if (const auto row = row_of(Fault::duplicate); row >= 0) {
    if (!coords_.defined()) fail<ValueError>(where_, "rows[", row, "] repeats an earlier entry");
    fail<ValueError>(where_, item_, " ", row, ", ", cell_at(row),
                     ", repeats an earlier one; to merge duplicates, give SparseTensor "
                     "reduce=\"sum\", \"mean\", \"max\" or \"first\"");
  }
  if (const auto row = row_of(Fault::no_such_child); row >= 0) {
    fail<ValueError>(where_, "occupancy[", row,
                     "] must be from 0 to before 2^(2^D), a bit for each child");
  }
  const std::int64_t distinct = words[Faults::kDistinctWord] + 1U;
  if (capacity_ && distinct > *capacity_) {
    fail<ValueError>(where_, "overflow: the result has ", distinct, " rows, but capacity is ",
                     *capacity_);
  }
  shared_->is_clean = true;
  return distinct;
}

}  // namespace voxlace
