#include "backends/edge_parts.h"

#include <algorithm>
#include <utility>

#include "backends/host/pair_lists.h"

// The host keeps everything in the part `pairs`: a header, each tap's count, the sorted order of
// the fine and the coarse set, and then each tap's two lists.

namespace voxlace::host {
namespace {

struct Header {
  /// Tells these parts from a GPU's.
  static constexpr std::int32_t kMark = -0x766f786c;

  std::int32_t mark = kMark;
  std::int32_t fine_present = 0;
  std::int32_t coarse_present = 0;
};

constexpr std::int64_t kHeaderWords = sizeof(Header) / sizeof(std::int32_t);

CoordinateSet shared(CoordinateSet::Data set) {
  return CoordinateSet(std::make_shared<const CoordinateSet::Data>(std::move(set)));
}

CoordinateSet indexed(const Context& ctx, const CoordinateSet& set) {
  CoordinateSet::Data data = set.data();
  backend_of(ctx).sets.index(ctx, data, {});
  return shared(std::move(data));
}

CoordinateSet with_order(const CoordinateSet& set, const std::int32_t* order,
                         std::int64_t present) {
  CoordinateSet::Data data = set.data();
  data.index = Array::borrow(order, {set.rows()});
  data.present = present;
  return shared(std::move(data));
}

struct Parts final : EdgePartKernels {
  [[nodiscard]] std::int64_t words(const KernelRelation::Data& relation,
                                   EdgePart part) const override {
    if (part != EdgePart::pairs) return 0;
    const std::int64_t coarse = relation.coarse.rows();
    return kHeaderWords + relation.fine.rows() + coarse + relation.taps * (1 + 2 * coarse);
  }

  void write(const Context& ctx, const KernelRelation::Data& relation, const EdgeParts& /*parts*/,
             EdgePart part, const Array& out) const override {
    if (part != EdgePart::pairs) return;
    const CoordinateSet fine = indexed(ctx, relation.fine);
    const CoordinateSet coarse =
        relation.coarse == relation.fine ? fine : indexed(ctx, relation.coarse);
    const auto layout = backend_of(ctx).relations.build(
        ctx, {fine, coarse, relation.spec, relation.offsets, relation.taps, relation.is_symmetric},
        true);
    const std::vector<TapPairs>& taps = static_cast<const PairLists&>(*layout).taps;

    *static_cast<Header*>(out.address()) = {
        .fine_present = static_cast<std::int32_t>(fine.data().present),
        .coarse_present = static_cast<std::int32_t>(coarse.data().present)};
    std::int32_t* next = out.data<std::int32_t>() + kHeaderWords;
    const auto append = [&](std::span<const std::int32_t> values) {
      next = std::ranges::copy(values, next).out;
    };
    for (const TapPairs& pairs : taps) *next++ = static_cast<std::int32_t>(pairs.in.size());
    append(fine.data().index.span<std::int32_t>());
    append(coarse.data().index.span<std::int32_t>());
    for (const TapPairs& pairs : taps) {
      append(pairs.in);
      append(pairs.out);
    }
  }

  void view(KernelRelation::Data& relation, const EdgeParts& parts) const override {
    const Array& stored = parts[EdgePart::pairs];
    const auto* header = static_cast<const Header*>(stored.address());
    if (header == nullptr || header->mark != Header::kMark) {
      fail<ValueError>("relation", "its edges were not built on the CPU, or were changed since; ",
                       "build it on the device that uses it");
    }
    const std::int32_t* counts = stored.data<std::int32_t>() + kHeaderWords;
    const std::int32_t* next = counts + relation.taps;
    relation.fine = with_order(relation.fine, next, header->fine_present);
    next += relation.fine.rows();
    relation.coarse = with_order(relation.coarse, next, header->coarse_present);
    next += relation.coarse.rows();

    auto lists = std::make_unique<PairLists>();
    lists->storage = stored;
    for (int tap = 0; tap < relation.taps; ++tap) {
      const auto count = static_cast<std::size_t>(counts[tap]);
      lists->taps.push_back({{next, count}, {next + count, count}});
      next += 2 * count;
    }
    relation.layout = std::move(lists);
  }
};

}  // namespace

const EdgePartKernels& edge_part_kernels() {
  static const Parts kernels;
  return kernels;
}

}  // namespace voxlace::host
