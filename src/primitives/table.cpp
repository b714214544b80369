#include <algorithm>
#include <iterator>

#include "core/fork.h"
#include "primitives/entry.h"

namespace voxlace::primitives {

std::span<const Primitive> table() {
  const ForkGuard guard;
  static const std::vector<Primitive> kTable = [] {
    std::vector<Primitive> all = feature_primitives();
    std::ranges::move(sparse_primitives(), std::back_inserter(all));
    return all;
  }();
  return kTable;
}

const Primitive& named(std::string_view name) {
  const std::span<const Primitive> all = table();
  const auto found = std::ranges::find(all, name, &Primitive::name);
  if (found == all.end()) fail<ValueError>("primitive", "there is none named ", name);
  return *found;
}

}  // namespace voxlace::primitives
