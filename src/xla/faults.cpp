#include <algorithm>
#include <cstring>

#include "core/checks.h"
#include "voxlace/sparse_arrays.h"
#include "xla/call.h"

namespace voxlace::xla {
namespace {

/// What a record that is raised means if its log holds no bad row.
enum class Cause : std::int32_t {  // NOLINT(performance-enum-size)
  rows,
  edges,
  narrowing,
  later_item,
  outside_grid,
};

/// The first fault in the making of a set or relation, in a form that is the same for all of them.
/// python/voxlace/jax/_faults.py puts it together.
struct FaultRecord {
  std::int32_t is_raised;
  std::uint32_t log[Faults::kWords];
  /// -1 for none.
  std::int32_t capacity;
  Cause cause;
  /// The row that `log` calls a duplicate, if `width` is not zero.
  std::int32_t width;
  std::int32_t cell[kMaxWidth];
  /// As in FaultLog, ended by zeros.
  char where[32];
  char item[16];
};

template <std::size_t Size>
std::string_view text_in(const char (&characters)[Size]) {
  return {characters, std::ranges::find(characters, '\0')};
}

/// Waits for the device, and throws what a record holds.
void check_faults(Call& call) {
  const Checks check(call.ctx, "check");
  const Array words = call.array();
  check.dtype("the fault record", words, DType::int32);
  check.shape("the fault record", words, {sizeof(FaultRecord) / sizeof(std::int32_t)});
  FaultRecord record;
  std::memcpy(&record, to_host(call.ctx, words).address(), sizeof record);
  if (record.is_raised == 0) return;

  const std::string_view where = text_in(record.where);
  // Whichever row the log reads, it finds the cell.
  const Array coords(record.cell, DType::int32, {INT32_MAX, std::min(record.width, kMaxWidth)}, {},
                     nullptr, {0, 1});
  const bool counts_rows = record.capacity >= 0 && record.cause == Cause::rows;
  const Context host;
  const FaultLog log(host, where, text_in(record.item),
                     counts_rows ? std::optional<std::int64_t>(record.capacity) : std::nullopt,
                     record.width > 0 ? coords : Array());
  std::ranges::copy(record.log, log.faults().words);
  const std::int64_t found = log.check(host);
  if (record.cause == Cause::narrowing) {
    fail<ValueError>(where,
                     "the points are too far from zero for float32 to keep voxels of this size "
                     "apart, and JAX narrows float64 to that; subtract a nearby origin from them "
                     "in NumPy, or set jax_enable_x64");
  }
  if (record.cause == Cause::later_item) {
    fail<ValueError>(
        where, "a row has a batch index of ", record.capacity,
        " or more; batch_size, or the rows of a broadcast's values, must count every item");
  }
  if (record.cause == Cause::outside_grid) {
    fail<ValueError>(
        where,
        "a cell is outside the grid; give a shape that holds every cell, or an origin to crop");
  }
  fail<ValueError>(where, "overflow: the result has ", found, " edges, but capacity is ",
                   record.capacity);
}

constexpr Entry kCalls[] = {
    {"check_faults", check_faults},
    {"sparse_check_faults", [](Call& call) { sparse::check_faults(call.ctx, call.array()); }},
};

}  // namespace

Array words_of(const Context& ctx, const FaultLog& log) {
  return {log.faults().words, DType::int32, {Faults::kWords}, ctx.device()};
}

std::span<const Entry> fault_calls() { return kCalls; }

}  // namespace voxlace::xla
