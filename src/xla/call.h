#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "backends/edge_parts.h"
#include "voxlace/primitives.h"
#include "voxlace/spellings.h"
#include "voxlace/xla.h"

namespace voxlace::xla {

/// One call under way. It reads the arguments in their order, and delivers the results.
/// A `name` is the argument that errors blame.
class Call {
 public:
  Call(const Context& context, const NamedCall& call, std::span<const Array> results,
       bool is_rehearsal);

  const Context& ctx;

  /// Whether the next argument is left out. If so, it is passed over.
  [[nodiscard]] bool skip_absent();
  [[nodiscard]] std::string_view next_word(std::string_view name);
  /// Not defined if it is left out.
  [[nodiscard]] Array array();
  [[nodiscard]] std::int64_t integer(std::string_view name);
  [[nodiscard]] std::optional<std::int64_t> optional_integer(std::string_view name);
  [[nodiscard]] bool flag(std::string_view name) { return integer(name) != 0; }
  [[nodiscard]] double real(std::string_view name);
  [[nodiscard]] Axes axes(std::string_view name);
  [[nodiscard]] PerAxis<double> real_axes(std::string_view name);
  [[nodiscard]] DType dtype(std::string_view name);

  /// The value whose name the argument is. `names` follow the enumeration's order.
  template <class Enum>
  [[nodiscard]] Enum choice(std::string_view name, Spellings names) {
    return static_cast<Enum>(position_among(name, names));
  }

  /// What `read` makes of each item of a list, or of the next argument alone if that is no list.
  template <class List, class Reader>
  [[nodiscard]] List list(const Reader& read) {
    List items;
    const bool is_list = skip("[");
    if (!is_list) items.push_back(read());
    while (is_list && !skip("]")) items.push_back(read());
    return items;
  }

  // Topology; see topology.cpp.

  /// Coords and stride. `cells` cannot be searched, which saves building an index.
  [[nodiscard]] CoordinateSet cells();
  [[nodiscard]] CoordinateSet set();
  /// Size, stride, padding, dilation and flat offsets, spelled out.
  [[nodiscard]] KernelSpec kernel();
  /// The fine cells, the coarse ones or none if they are the same, and the kernel.
  [[nodiscard]] KernelRelation::Data unbuilt_relation();
  [[nodiscard]] EdgeParts edge_parts(const KernelRelation::Data& relation);
  /// Those two, and whether it runs from fine to coarse.
  [[nodiscard]] KernelRelation relation();
  /// Index, source rows and weights.
  [[nodiscard]] RowMap row_map();
  /// Positions, batch indices and active rows.
  [[nodiscard]] Points points();
  /// Voxel size and origin.
  [[nodiscard]] VoxelGrid grid();

  /// Delivers all results, but for those that are not defined. One from `ctx.result` is in place.
  void give(std::vector<Array> arrays) const;
  [[nodiscard]] const Array& only_result() const;

 private:
  [[nodiscard]] bool skip(std::string_view word);
  [[nodiscard]] std::int32_t narrow_integer(std::string_view name);
  [[nodiscard]] std::size_t position_among(std::string_view name, Spellings names);

  std::string_view name_;
  std::string_view unread_;
  std::span<const Array> operands_;
  std::span<const Array> results_;
  bool is_rehearsal_;
};

[[nodiscard]] const EdgePartKernels& edge_part_kernels(Device device);
/// The size of a part's array.
[[nodiscard]] std::int64_t words_on_any_device(const KernelRelation::Data& relation, EdgePart part);
/// The words of a log, as int32.
[[nodiscard]] Array words_of(const Context& ctx, const FaultLog& log);

void call_primitive(Call& call, const primitives::Primitive& primitive);

struct Entry {
  std::string_view name;
  void (*run)(Call& call);
};

// The calls that are no primitives, subject by subject.
[[nodiscard]] std::span<const Entry> relation_calls();
[[nodiscard]] std::span<const Entry> set_calls();
[[nodiscard]] std::span<const Entry> fault_calls();

}  // namespace voxlace::xla
