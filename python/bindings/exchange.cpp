#include "exchange.h"

#include <nanobind/stl/pair.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "arguments.h"
#include "arrays.h"

namespace voxlace::python {
namespace {

template <class Managed>
constexpr const char* kCapsuleName =
    std::is_same_v<Managed, DLManagedTensor> ? "dltensor" : "dltensor_versioned";

DLDataType element_type(DType dtype) {
  const auto bits = static_cast<std::uint8_t>(8 * size_of(dtype));
  if (dtype == DType::bfloat16) return {kDLBfloat, bits, 1};
  if (is_complex(dtype)) return {kDLComplex, bits, 1};
  if (is_float(dtype)) return {kDLFloat, bits, 1};
  if (dtype < DType::uint8) return {kDLInt, bits, 1};
  return {kDLUInt, bits, 1};
}

DType dtype_from(DLDataType type, std::string_view name) {
  for (int i = static_cast<int>(DType::complex128); type.lanes == 1 && i >= 0; --i) {
    const DLDataType known = element_type(static_cast<DType>(i));
    if (known.code == type.code && known.bits == type.bits) return static_cast<DType>(i);
  }
  fail<TypeError>(name, "needs integers, floats or complex numbers, but holds another type");
}

Device device_from(DLDevice device, std::string_view name) {
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost:
      return Device::cpu();
    case kDLCUDA:
    case kDLCUDAManaged:
      return Device::cuda(device.device_id);
    default:
      fail<ValueError>(name, "must be on the CPU or a CUDA GPU, but is on a device of DLPack type ",
                       int{device.device_type});
  }
}

template <class Managed>
Managed* unused_content(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kCapsuleName<Managed>) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, kCapsuleName<Managed>));
}

template <class Managed>
nb::object to_capsule(const Array& array) {
  // A consumer renames the capsule when it takes over the tensor.
  return nb::steal(
      PyCapsule_New(to_dlpack<Managed>(array), kCapsuleName<Managed>, [](PyObject* self) {
        if (auto* managed = unused_content<Managed>(self)) managed->deleter(managed);
      }));
}

/// The `struct` module's code. bfloat16 travels as uint16.
const char* format_of(DType dtype) {
  constexpr bool kLongIs64 = sizeof(long) == 8;  // NOLINT(google-runtime-int)
  constexpr const char* kIntegers[][4] = {{"b", "h", "i", kLongIs64 ? "l" : "q"},
                                          {"B", "H", "I", kLongIs64 ? "L" : "Q"}};
  const int size = std::countr_zero(size_of(dtype));
  if (is_complex(dtype)) return dtype == DType::complex64 ? "Zf" : "Zd";
  if (is_float(dtype) && dtype != DType::bfloat16) return std::array{"e", "f", "d"}[size - 1];
  return kIntegers[element_type(dtype).code == kDLInt ? 0 : 1][size];
}

/// A host array behind Python's buffer protocol.
struct Buffer {
  Buffer(Array host, bool read_only) : array(std::move(host)), is_read_only(read_only) {
    if (array.device().is_cuda()) fail<TypeError>("numpy", "the array is on ", array.device());
    for (int axis = 0; axis < array.rank(); ++axis) {
      shape[axis] = array.shape()[axis];
      strides[axis] = array.strides()[axis] * static_cast<Py_ssize_t>(size_of(array.dtype()));
    }
  }

  static int get(PyObject* object, Py_buffer* view, int flags) {
    Buffer& self = *nb::inst_ptr<Buffer>(object);
    const Array& array = self.array;
    if ((flags & PyBUF_STRIDES) != PyBUF_STRIDES) {
      PyErr_SetString(PyExc_BufferError, "its reader must take strides");
      return -1;
    }
    if (PyBuffer_FillInfo(view, object, array.address(), static_cast<Py_ssize_t>(array.bytes()),
                          self.is_read_only ? 1 : 0, flags) != 0) {
      return -1;
    }
    view->itemsize = static_cast<Py_ssize_t>(size_of(array.dtype()));
    view->format = const_cast<char*>(format_of(array.dtype()));
    view->ndim = array.rank();
    view->shape = self.shape;
    view->strides = self.strides;
    return 0;
  }

  Array array;
  bool is_read_only;
  Py_ssize_t shape[kMaxRank] = {};
  Py_ssize_t strides[kMaxRank] = {};
};

Array detached_copy(nb::handle array, std::string_view name) {
  const Operand source = to_operand(array, name);
  Array copy;
  source.place.run([&](const Context& ctx) { copy = copy_of(ctx, source.array); });
  return copy;
}

Array on_host(nb::handle array) {
  const Operand source = to_operand(array, "array");
  Array host;
  source.place.run([&](const Context& ctx) { host = to_host(ctx, source.array); });
  return host;
}

void bind(nb::module_& module) {
  static const PyType_Slot kSlots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(Buffer::get)}, {}};
  nb::class_<Buffer>(module, "Buffer", nb::type_slots(kSlots));  // NOLINT(bugprone-unused-raii)
  nb::class_<Array>(module, "Array", "Memory on its way between voxlace and a framework.")
      .def_prop_ro("shape", [](const Array& self) { return to_tuple(self.shape()); })
      .def_prop_ro("dtype", [](const Array& self) { return name_of(self.dtype()); })
      .def("buffer", [](const Array& self, bool read_only) { return Buffer(self, read_only); })
      .def_static("copy_of", detached_copy, "array"_a.none(), "name"_a)
      .def_static("on_host", on_host, "A view where that is possible, else a copy.")
      .def_static("from_bfloat16_bits",
                  [](nb::handle capsule) {
                    const Array bits = from_capsule(capsule, "bfloat16");
                    if (bits.dtype() != DType::uint16) fail<TypeError>("bfloat16", "needs uint16");
                    return Array(bits.address(), DType::bfloat16, bits.shape(), bits.device(),
                                 bits.owner(), bits.strides());
                  })
      .def("__dlpack_device__",
           [](const Array& self) {
             const DLDevice device = dlpack_view(self).device;
             return std::pair<int, int>(device.device_type, device.device_id);
           })
      .def(
          "__dlpack__",
          [](const Array& self, std::optional<std::pair<int, int>> max_version, const nb::kwargs&) {
            return max_version && max_version->first >= 1
                       ? to_capsule<DLManagedTensorVersioned>(self)
                       : to_capsule<DLManagedTensor>(self);
          },
          nb::kw_only(), "max_version"_a = nb::none(), "options"_a);
}

const Subject subject(bind);

}  // namespace

void DropReference::operator()(void* object) const noexcept {
  if (!nb::is_alive()) return;
  if (const nb::gil_scoped_acquire gil; gil) Py_DECREF(static_cast<PyObject*>(object));
}

Array from_dlpack(const DLTensor& tensor, std::shared_ptr<void> owner, std::string_view name) {
  const Shape shape(tensor.shape, tensor.shape + tensor.ndim);
  const Shape strides(tensor.strides, tensor.strides + (tensor.strides ? tensor.ndim : 0));
  Array array(static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
              dtype_from(tensor.dtype, name), shape, device_from(tensor.device, name),
              std::move(owner), strides);
  if (!tensor.data && array.size() > 0) fail<TypeError>(name, "has a shape but no values to read");
  return array;
}

Array from_buffer(nb::handle array) {
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return {};
  }
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
  constexpr std::array kTypes{DType::float32, DType::int32,   DType::int64,
                              DType::float64, DType::float16, DType::uint8};
  const auto* const dtype = std::ranges::find(kTypes, std::string_view(view.format), format_of);
  if (dtype == kTypes.end() || view.ndim > kMaxRank) return {};
  Shape strides;
  auto offsets = reinterpret_cast<std::uintptr_t>(view.buf);
  for (int axis = 0; axis < view.ndim; ++axis) {
    strides.push_back(view.strides[axis] / view.itemsize);
    offsets |= static_cast<std::uintptr_t>(view.strides[axis]);
  }
  if (offsets % size_of(*dtype) != 0) return {};
  return {view.buf, *dtype, Shape(view.shape, view.shape + view.ndim), {}, keep(array), strides};
}

// The capsule stays unused, so that its own destructor releases the tensor.
Array from_capsule(nb::handle capsule, std::string_view name) {
  if (const auto* legacy = unused_content<DLManagedTensor>(capsule.ptr())) {
    return from_dlpack(legacy->dl_tensor, keep(capsule), name);
  }
  const auto* versioned = unused_content<DLManagedTensorVersioned>(capsule.ptr());
  if (!versioned || versioned->version.major != DLPACK_MAJOR_VERSION) {
    fail<TypeError>(name, "its __dlpack__ gave no capsule of DLPack 0 or 1");
  }
  return from_dlpack(versioned->dl_tensor, keep(capsule), name);
}

DLTensor dlpack_view(const Array& array) {
  return {.data = array.address(),
          .device = {array.device().is_cuda() ? kDLCUDA : kDLCPU, array.device().index},
          .ndim = array.rank(),
          .dtype = element_type(array.dtype()),
          .shape = const_cast<std::int64_t*>(array.shape().begin()),
          .strides = const_cast<std::int64_t*>(array.strides().begin()),
          .byte_offset = 0};
}

}  // namespace voxlace::python
