#include "xla/call.h"

// A primitive's call has the arguments that it has in Python, but for those that it does not read.

namespace voxlace::xla {
namespace {

using primitives::OptionType;
using primitives::TopologyKind;

primitives::Topology topology_of(Call& call, TopologyKind kind) {
  switch (kind) {
    case TopologyKind::relation:
      return call.relation();
    case TopologyKind::set:
      return call.cells();
    case TopologyKind::row_map:
      return call.row_map();
    default:
      return {};
  }
}

primitives::OptionValue value_of(Call& call, const primitives::Option& option) {
  if (option.is_optional && call.skip_absent()) return {};
  switch (option.type) {
    case OptionType::real:
      return call.real(option.name);
    case OptionType::choice:
      return call.choice<std::int64_t>(option.name, option.choices);
    case OptionType::dtype:
      return static_cast<std::int64_t>(call.dtype(option.name));
    default:
      return call.integer(option.name);
  }
}

}  // namespace

void call_primitive(Call& call, const primitives::Primitive& primitive) {
  primitives::Arguments arguments{topology_of(call, primitive.topology), {}, {}};
  for (const primitives::Operand& operand : primitive.operands) {
    if (operand.is_read) arguments.operands.push_back(call.array());
  }
  for (const primitives::Option& option : primitive.options)
    arguments.options.push_back(value_of(call, option));
  call.give(primitive.run(call.ctx, arguments));
}

}  // namespace voxlace::xla
