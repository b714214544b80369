#include "exchange.h"

#include <nanobind/stl/pair.h>

#include <string>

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

nb::dict array_interface(const Array& array, bool read_only) {
  if (array.device().is_cuda()) fail<TypeError>("numpy", "the array is on ", array.device());
  const auto item = static_cast<std::int64_t>(size_of(array.dtype()));
  Shape byte_strides;
  for (const std::int64_t stride : array.strides()) byte_strides.push_back(stride * item);
  const char kind = "iuf?uc"[element_type(array.dtype()).code];  // bfloat16 travels as uint16
  nb::dict interface;
  interface["version"] = 3;
  interface["shape"] = to_tuple(array.shape());
  interface["strides"] = to_tuple(byte_strides);
  interface["typestr"] = std::string_view(std::string{'=', kind} + std::to_string(item));
  interface["data"] = nb::make_tuple(reinterpret_cast<std::uintptr_t>(array.address()), read_only);
  return interface;
}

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
  nb::class_<Array>(module, "Array", "Memory on its way between voxlace and a framework.")
      .def_prop_ro("shape", [](const Array& self) { return to_tuple(self.shape()); })
      .def_prop_ro("dtype", [](const Array& self) { return name_of(self.dtype()); })
      .def("array_interface", array_interface, "read_only"_a)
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
