#include "arguments.h"

namespace voxlace::python {
namespace {

template <class T>
PerAxis<T> to_per_axis(nb::handle value, std::string_view name,
                       T (*convert)(nb::handle, std::string_view)) {
  const std::optional<nb::tuple> items = items_of(value);
  if (!items) return convert(value, name);
  if (items->empty() || items->size() > kMaxDims) {
    fail<ValueError>(name, "needs one value, or one for each of up to ", kMaxDims, " axes, but is ",
                     shown(value));
  }
  PerAxis<T> axes;
  for (const nb::handle item : *items) axes.push_back(convert(item, name));
  return axes;
}

}  // namespace

std::string shown(nb::handle value) {
  constexpr std::size_t kLongest = 60;
  const std::string text = nb::repr(value).c_str();
  const std::size_t end = std::min(text.find('\n'), kLongest);
  return end < text.size() ? text.substr(0, end) + "..." : text;
}

std::int64_t to_int64(nb::handle value, std::string_view name) {
  int overflow = 0;
  const std::int64_t integer = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (PyErr_Occurred() || PyBool_Check(value.ptr())) {
    PyErr_Clear();
    fail<TypeError>(name, "needs an integer, but got ", shown(value));
  }
  if (overflow != 0) fail<ValueError>(name, shown(value), " does not fit in int64");
  return integer;
}

std::optional<std::int64_t> to_optional_int64(nb::handle value, std::string_view name) {
  if (value.is_none()) return std::nullopt;
  return to_int64(value, name);
}

double to_real(nb::handle value, std::string_view name) {
  const double real = PyFloat_AsDouble(value.ptr());
  if (PyErr_Occurred()) {
    PyErr_Clear();
    fail<TypeError>(name, "needs a number, but got ", shown(value));
  }
  return real;
}

std::optional<nb::tuple> items_of(nb::handle value) {
  if (PyLong_Check(value.ptr()) || PyUnicode_Check(value.ptr()) || PyBytes_Check(value.ptr()))
    return {};
  // Tensors are no sequences to Python, and sets and dictionaries have no order to rely on.
  if (PySequence_Check(value.ptr()) == 0 && !nb::hasattr(value, "tolist")) return {};
  PyObject* items = PySequence_Tuple(value.ptr());
  if (items) return nb::steal<nb::tuple>(items);
  PyErr_Clear();
  return {};
}

Axes to_axes(nb::handle value, std::string_view name) {
  return to_per_axis(value, name, to_integer<std::int32_t>);
}

PerAxis<double> to_real_axes(nb::handle value, std::string_view name) {
  return to_per_axis(value, name, to_real);
}

int to_choice(nb::handle value, std::string_view name, Spellings choices) {
  std::string_view text;
  if (nb::try_cast(value, text)) {
    const auto found = std::find(choices.begin(), choices.end(), text);
    if (found != choices.end()) return static_cast<int>(found - choices.begin());
  }
  std::string listed;
  for (const std::string_view choice : choices) {
    listed.append(listed.empty() ? "'" : ", '").append(choice).append("'");
  }
  fail<ValueError>(name, "must be one of ", listed, ", but is ", shown(value));
}

Shape to_shape(nb::handle sizes) {
  Shape shape;
  for (const nb::handle size : sizes) shape.push_back(to_int64(size, "shape"));
  return shape;
}

DType to_dtype(nb::handle value, std::string_view name) {
  const nb::str text(value);
  for (int i = 0; i <= static_cast<int>(DType::complex128); ++i) {
    if (name_of(static_cast<DType>(i)) == text.c_str()) return static_cast<DType>(i);
  }
  fail<TypeError>(name, shown(value), " names no element type");
}

DType to_float_dtype(nb::handle value, std::string_view name) {
  const int choice = to_choice(value, name, {"float16", "bfloat16", "float32", "float64"});
  return static_cast<DType>(static_cast<int>(DType::float16) + choice);
}

}  // namespace voxlace::python
