// Whether Python's containers and arrays are as they were. A loop in Python is too slow.

#include <vector>

#include "arguments.h"
#include "arrays.h"
#include "bindings.h"

namespace voxlace::python {
namespace {

/// Runs no code of the user's.
bool is_same(PyObject* a, PyObject* b) {
  if (a == b) return true;
  const bool is_plain = PyLong_CheckExact(a) || PyFloat_CheckExact(a) || PyUnicode_CheckExact(a);
  return is_plain && Py_TYPE(a) == Py_TYPE(b) && PyObject_RichCompareBool(a, b, Py_EQ) == 1;
}

/// For a list, `contents` are its items. For a dict they are each key and then its value.
bool holds(PyObject* container, PyObject* contents) {
  const Py_ssize_t count = PyTuple_Size(contents);
  if (count < 0) throw nb::python_error();
  if (PyDict_Check(container)) {
    if (2 * PyDict_Size(container) != count) return false;
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0, i = 0;
         i < count && PyDict_Next(container, &position, &key, &value) != 0; i += 2) {
      if (!is_same(key, PyTuple_GetItem(contents, i)) ||
          !is_same(value, PyTuple_GetItem(contents, i + 1)))
        return false;
    }
    return true;
  }
  if (!PyList_Check(container)) fail<TypeError>("containers", "must be dicts or lists");
  if (PyList_Size(container) != count) return false;
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (!is_same(PyList_GetItem(container, i), PyTuple_GetItem(contents, i))) return false;
  }
  return true;
}

bool still_hold(const nb::list& containers, const nb::list& contents) {
  const Py_ssize_t count = PyList_Size(containers.ptr());
  if (count != PyList_Size(contents.ptr())) fail<ValueError>("contents", "must match containers");
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (!holds(PyList_GetItem(containers.ptr(), i), PyList_GetItem(contents.ptr(), i)))
      return false;
  }
  return true;
}

/// The same bytes for arrays that are the same views of the same memory.
nb::bytes layouts_of(const nb::list& arrays) {
  std::vector<std::int64_t> words;
  for (const nb::handle each : arrays) {
    const Array array = to_layout(each, "arrays");
    words.insert(words.end(), {reinterpret_cast<std::intptr_t>(array.address()),
                               static_cast<std::int64_t>(array.dtype()), array.rank()});
    words.insert(words.end(), array.shape().begin(), array.shape().end());
    words.insert(words.end(), array.strides().begin(), array.strides().end());
  }
  return nb::bytes(words.data(), words.size() * sizeof words[0]);
}

/// Whether an object's own attribute of any of these names is true, or any of the `others` is.
bool has_any(const nb::tuple& names, const nb::tuple& others, nb::handle object) {
  const auto own = nb::steal(PyObject_GenericGetDict(object.ptr(), nullptr));
  if (!own.is_valid()) throw nb::python_error();
  const auto is_true = [](PyObject* value) {
    return value != nullptr && PyObject_IsTrue(value) != 0;
  };
  for (const nb::handle name : names) {
    if (is_true(PyDict_GetItem(own.ptr(), name.ptr()))) return true;
  }
  for (const nb::handle other : others) {
    if (is_true(other.ptr())) return true;
  }
  return false;
}

void bind(nb::module_& module) {
  module.def("has_any", has_any);
  module.def("layouts_of", layouts_of, "arrays"_a);
  module.def("still_hold", still_hold, "containers"_a, "contents"_a);
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
