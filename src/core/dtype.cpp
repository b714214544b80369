#include "voxlace/dtype.h"

#include <array>

namespace voxlace {
namespace {

struct Traits {
  std::string_view name;
  std::size_t size;
};

const Traits& traits_of(DType dtype) {
  static constexpr std::array<Traits, 14> kTraits{{{"int8", 1},
                                                   {"int16", 2},
                                                   {"int32", 4},
                                                   {"int64", 8},
                                                   {"uint8", 1},
                                                   {"uint16", 2},
                                                   {"uint32", 4},
                                                   {"uint64", 8},
                                                   {"float16", 2},
                                                   {"bfloat16", 2},
                                                   {"float32", 4},
                                                   {"float64", 8},
                                                   {"complex64", 8},
                                                   {"complex128", 16}}};
  return kTraits.at(static_cast<std::size_t>(dtype));
}

}  // namespace

std::size_t size_of(DType dtype) { return traits_of(dtype).size; }

std::string_view name_of(DType dtype) { return traits_of(dtype).name; }

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

}  // namespace voxlace
