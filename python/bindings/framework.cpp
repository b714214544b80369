#include "framework.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <string>
#include <unordered_map>

#include "arguments.h"

namespace voxlace::python {
namespace {

/// Marks the owner of an array that the framework made, so that the very object can go back.
struct ResultOwner : DropReference {
  void* address;
  Shape shape;
  DType dtype;

  [[nodiscard]] bool is_all_of(const Array& array) const {
    return array.address() == address && array.shape() == shape && array.dtype() == dtype &&
           array.is_packed();
  }
};

const DLPackExchangeAPI* table_in(nb::handle capsule) {
  constexpr const char* kName = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  auto* header = static_cast<DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  while (header && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  const auto* table = reinterpret_cast<const DLPackExchangeAPI*>(header);
  return table && table->dltensor_from_py_object_no_sync ? table : nullptr;
}

std::string first_line(const nb::python_error& error) {
  const std::string message = nb::str(error.value()).c_str();
  return message.substr(0, message.find('\n'));
}

}  // namespace

Framework& Framework::of(nb::handle array, std::string_view name) {
  static auto& by_type = *new std::unordered_map<PyObject*, Framework*>;
  const nb::handle type = array.type();
  if (const auto known = by_type.find(type.ptr()); known != by_type.end()) return *known->second;
  const nb::object adapter =
      nb::module_::import_("voxlace._adapters").attr("adapter_of")(array, name);
  return *(by_type[type.inc_ref().ptr()] = new Framework(adapter));
}

Framework::Framework(nb::handle adapter)
    : adapter_(nb::borrow(adapter)),
      needs_export_(nb::cast<std::vector<nb::object>>(adapter.attr("needs_export"))),
      allows_tf32_(adapter.attr("allows_tf32")),
      adopt_(adapter.attr("adopt")),
      buffer_type_(adapter.attr("buffer_type")),
      table_(table_in(adapter.attr("exchange_table"))),
      manages_cpu_(nb::cast<bool>(adapter.attr("manages_cpu"))),
      manages_cuda_(nb::cast<bool>(adapter.attr("manages_cuda"))),
      uses_openmp_(nb::cast<bool>(adapter.attr("uses_openmp"))) {}

Array Framework::view_of(nb::handle array, std::string_view name) const {
  if (array.type().is(buffer_type_)) return from_buffer(array);
  DLTensor view{};  // NOLINT(bugprone-invalid-enum-default-initialization)
  if (!table_) return {};
  if (table_->dltensor_from_py_object_no_sync(array.ptr(), &view) != 0) {
    PyErr_Clear();
    return {};
  }
  return from_dlpack(view, keep(array), name);
}

Array Framework::borrow(nb::handle array, std::string_view name) const {
  try {
    const auto applies = [&](const nb::object& test) { return test(array).is(Py_True); };
    if (std::ranges::none_of(needs_export_, applies)) {
      // Complex values may be lazily conjugated, which only `export` can tell.
      if (Array view = view_of(array, name); view.defined() && !is_complex(view.dtype()))
        return view;
    }
    const nb::object exported = adapter_.attr("export")(array);
    return nb::isinstance<Array>(exported) ? nb::cast<Array>(exported)
                                           : from_capsule(exported, name);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_BufferError) && !error.matches(PyExc_RuntimeError)) throw;
    fail<TypeError>(name, "cannot be read as a dense array of numbers: ", first_line(error));
  }
}

Array Framework::layout_of(nb::handle array, std::string_view name) const {
  try {
    if (Array view = view_of(array, name); view.defined()) return view;
    return borrow(array, name);
  } catch (const TypeError&) {
    return borrow(adapter_.attr("blank")(array), name);
  }
}

bool Framework::has_made(const Array& array) {
  const auto* result = std::get_deleter<ResultOwner>(array.owner());
  return result != nullptr && result->is_all_of(array);
}

nb::object Framework::adopt(const Array& array) const {
  if (has_made(array)) return nb::borrow(static_cast<PyObject*>(array.owner().get()));
  if (array.size() == 0 && manages(array.device())) {
    return empty(array.shape(), array.dtype(), array.device());
  }
  if (!table_) return adopt_(nb::cast(array, nb::rv_policy::copy));
  void* object = nullptr;
  if (table_->managed_tensor_to_py_object_no_sync(to_dlpack<DLManagedTensorVersioned>(array),
                                                  &object) != 0)
    throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(object));
}

nb::object Framework::adopt_read_only(const Array& array) const {
  return adapter_.attr("adopt_read_only")(nb::cast(array, nb::rv_policy::copy));
}

Context Framework::context(Device device) {
  void* stream = nullptr;
  if (device.is_cuda() && !table_) {
    stream = PyLong_AsVoidPtr(adapter_.attr("current_stream")(device.index).ptr());
  } else if (device.is_cuda() && table_->current_work_stream(kDLCUDA, device.index, &stream) != 0) {
    throw nb::python_error();
  }
  return Context(device, stream, std::shared_ptr<Allocator>(std::shared_ptr<void>(), this));
}

bool Framework::allows_tf32() const { return allows_tf32_().is(Py_True); }

void Framework::hand_over(void* earlier, const Context& ctx) {
  borrowers_[{ctx.device().index, ctx.stream()}] = ++hand_overs_;
  order_streams(ctx.device().index, earlier, ctx.stream());
}

void Framework::await_borrowers(int gpu, void* stream, std::uint64_t since) const noexcept {
  if (hand_overs_ == since || !nb::is_alive()) return;
  const nb::gil_scoped_acquire gil;
  if (!gil) return;
  const nb::error_scope pending;
  try {
    for (const auto& [borrower, hand_over] : borrowers_) {
      if (hand_over > since && borrower.first == gpu && borrower.second != stream)
        order_streams(gpu, borrower.second, stream);
    }
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("releasing GPU memory");
  }
}

void Framework::order_streams(int gpu, void* first, void* second) const {
  adapter_.attr("order_streams")(gpu, reinterpret_cast<std::uintptr_t>(first),
                                 reinterpret_cast<std::uintptr_t>(second));
}

std::shared_ptr<void> Framework::allocate(const Context& ctx, std::size_t bytes) {
  std::shared_ptr<void> block = new_block(ctx, bytes);
  if (!ctx.device().is_cuda()) return block;
  void* address = block.get();
  return {address, [this, block = std::move(block), gpu = ctx.device().index, stream = ctx.stream(),
                    since = hand_overs_.load()](void*) mutable {
            await_borrowers(gpu, stream, since);
            block.reset();
          }};
}

std::shared_ptr<void> Framework::new_block(const Context& ctx, std::size_t bytes) {
  const Shape shape{static_cast<std::int64_t>(bytes)};
  if (table_) {
    const Array like(nullptr, DType::uint8, shape, ctx.device());
    DLTensor prototype = dlpack_view(like);
    DLManagedTensorVersioned* block = nullptr;
    const auto ignore_error = [](void*, const char*, const char*) {};
    if (table_->managed_tensor_allocator(&prototype, &block, nullptr, ignore_error) == 0) {
      return {static_cast<std::byte*>(block->dl_tensor.data) + block->dl_tensor.byte_offset,
              [block](void*) { block->deleter(block); }};
    }
  }
  // The table reports a failure only as text. Asking again here raises the framework's own error.
  const Array block = allocate_result(ctx, shape, DType::uint8);
  return {block.owner(), block.address()};
}

Array Framework::allocate_result(const Context& ctx, const Shape& shape, DType dtype) {
  const nb::gil_scoped_acquire gil;
  if (!gil) fail<Error>("allocate", "Python is shutting down");
  nb::object made = empty(shape, dtype, ctx.device());
  const Array view = view_of(made, "result");
  void* address = view.defined() ? view.address() : borrow(made, "result").address();
  std::shared_ptr<void> owner(made.release().ptr(), ResultOwner{{}, address, shape, dtype});
  return {address, dtype, shape, ctx.device(), std::move(owner)};
}

nb::object Framework::empty(const Shape& shape, DType dtype, Device device) const {
  const std::pair kind(dtype, device.is_cuda() ? device.index : -1);
  auto maker = makers_.find(kind);
  if (maker == makers_.end()) {
    maker = makers_.emplace(kind, adapter_.attr("array_maker")(name_of(dtype), kind.second)).first;
  }
  const nb::tuple sizes = shape.empty() ? nb::make_tuple(nb::tuple()) : nb::tuple(to_tuple(shape));
  PyObject* made = PyObject_CallObject(maker->second.ptr(), sizes.ptr());
  if (!made) throw nb::python_error();
  return nb::steal(made);
}

}  // namespace voxlace::python
