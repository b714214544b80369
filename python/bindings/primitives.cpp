// Each primitive of the table as the function NAME(topology, *operands, *options).

#include "voxlace/primitives.h"

#include <nanobind/stl/string.h>

#include <array>

#include "arguments.h"
#include "arrays.h"

namespace voxlace::python {
namespace {

using primitives::Option;
using primitives::OptionType;
using primitives::OptionValue;
using primitives::Primitive;
using primitives::TopologyKind;

template <class T>
const T& native(nb::handle topology, const Primitive& primitive) {
  const T* found = nullptr;
  if (!nb::try_cast(topology, found) || found == nullptr)
    fail<TypeError>(primitive.name, "cannot run over ", shown(topology));
  return *found;
}

/// A `KernelRelation` or a `PlacedSet` is readied for the stream as its `in_use` would do it, but
/// without the cost of a call into Python.
primitives::Topology to_topology(nb::handle value, const Primitive& primitive) {
  static const auto [input, place, relation, set] = std::array<nb::handle, 4>{
      PyUnicode_InternFromString("_input"), PyUnicode_InternFromString("place"),
      PyUnicode_InternFromString("_native"), PyUnicode_InternFromString("native")};
  switch (primitive.topology) {
    case TopologyKind::relation:
      native<Place>(value.attr(input).attr(place), primitive).enter();
      return native<KernelRelation>(value.attr(relation), primitive);
    case TopologyKind::set:
      native<Place>(value.attr(place), primitive).enter();
      return native<CoordinateSet>(value.attr(set), primitive);
    case TopologyKind::row_map:
      return native<RowMap>(value, primitive);
    default:
      return {};
  }
}

OptionValue to_option(nb::handle value, const Option& option) {
  if (option.is_optional && value.is_none()) return {};
  switch (option.type) {
    case OptionType::flag:
      return std::int64_t{static_cast<bool>(nb::bool_(value))};
    case OptionType::integer:
      return to_int64(value, option.name);
    case OptionType::real:
      return to_real(value, option.name);
    case OptionType::dtype:
      return static_cast<std::int64_t>(to_dtype(value, option.name));
    default:
      return std::int64_t{to_choice(value, option.name, option.choices)};
  }
}

/// One array, or a tuple of them. One that is not defined is None.
nb::object to_results(const Place& place, const std::vector<Array>& results) {
  const auto convert = [&](const Array& array) {
    return array.defined() ? nb::object(place.to_python(array)) : nb::none();
  };
  if (results.size() == 1) return convert(results.front());
  nb::list list;
  for (const Array& result : results) list.append(convert(result));
  return nb::tuple(list);
}

nb::any call(const Primitive& primitive, const nb::args& given) {
  const std::size_t count = 1 + primitive.operands.size() + primitive.options.size();
  if (given.size() != count)
    fail<TypeError>(primitive.name, "takes ", count, " arguments, but got ", given.size());
  primitives::Arguments arguments{to_topology(given[0], primitive), {}, {}};
  arguments.operands.reserve(primitive.operands.size());

  auto [place, first] = to_operand(given[1], primitive.operands.front().name);
  arguments.operands.push_back(std::move(first));
  std::size_t next = 2;
  for (const primitives::Operand& operand : std::span(primitive.operands).subspan(1)) {
    const nb::handle value = given[next++];
    if (!operand.is_read) continue;
    arguments.operands.push_back(
        (operand.is_optional ? to_optional_array : to_array)(value, operand.name));
  }
  for (const Option& option : primitive.options)
    arguments.options.push_back(to_option(given[next++], option));

  const auto results = place.run([&](const Context& ctx) { return primitive.run(ctx, arguments); });
  return nb::steal<nb::any>(to_results(place, results).release());
}

/// Each option's name and type, such as `str` or `int | None`.
nb::dict option_types(const Primitive& primitive) {
  // In the order of OptionType.
  const std::array types{&PyBool_Type, &PyLong_Type, &PyFloat_Type, &PyUnicode_Type,
                         &PyUnicode_Type};
  nb::dict options;
  for (const Option& option : primitive.options) {
    const nb::object type = nb::borrow(types[static_cast<std::size_t>(option.type)]);
    options[nb::cast(option.name)] = option.is_optional ? type | nb::none() : type;
  }
  return options;
}

void bind(nb::module_& module) {
  nb::class_<Primitive>(module, "Signature", "What the table says of a primitive.")
      .def_static("of", primitives::named, nb::rv_policy::reference)
      .def_prop_ro("topology",
                   [](const Primitive& self) {
                     constexpr std::array kNames{"none", "relation", "set", "row_map"};
                     return kNames[static_cast<std::size_t>(self.topology)];
                   })
      .def_prop_ro("operands",
                   [](const Primitive& self) {
                     nb::list names;
                     for (const primitives::Operand& operand : self.operands)
                       names.append(operand.name);
                     return names;
                   })
      .def_prop_ro("options", option_types)
      .def_ro("results", &Primitive::results)
      .def_prop_ro("is_per_item",
                   [](const Primitive& self) { return self.node && self.node->is_per_item; })
      .def_prop_ro("is_node", [](const Primitive& self) { return self.node.has_value(); });
  for (const Primitive& primitive : primitives::table()) {
    module.def(primitive.name.c_str(),
               [&primitive](const nb::args& given) { return call(primitive, given); });
  }
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
