#include "voxlace/xla.h"

#include <nanobind/stl/array.h>

#include <memory>
#include <vector>

#include "arguments.h"
#include "arrays.h"

// The handlers through which XLA makes the calls of voxlace/xla.h. They need neither Python nor
// any library of XLA's, only its headers, and are left out of a build that has none.

#ifdef VOXLACE_XLA

#include <xla/ffi/api/ffi.h>

namespace voxlace::python {
namespace {

namespace ffi = xla::ffi;

DType dtype_from(ffi::DataType type) {
  constexpr std::pair<ffi::DataType, DType> kTypes[] = {
      {ffi::S32, DType::int32},     {ffi::F32, DType::float32},     {ffi::F16, DType::float16},
      {ffi::BF16, DType::bfloat16}, {ffi::F64, DType::float64},     {ffi::S64, DType::int64},
      {ffi::C64, DType::complex64}, {ffi::C128, DType::complex128}, {ffi::S8, DType::int8},
      {ffi::S16, DType::int16},     {ffi::U8, DType::uint8},        {ffi::U16, DType::uint16},
      {ffi::U32, DType::uint32},    {ffi::U64, DType::uint64}};
  for (const auto& [theirs, ours] : kTypes) {
    if (theirs == type) return ours;
  }
  fail<TypeError>("xla", "element type ", static_cast<int>(type), " is not supported");
}

Array view_of(const ffi::AnyBuffer& buffer, Device device) {
  const auto sizes = buffer.dimensions();
  return {buffer.untyped_data(), dtype_from(buffer.element_type()),
          Shape(sizes.begin(), sizes.end()), device};
}

/// XLA takes its blocks back when the handler returns, and lends them on in the stream's order.
class Scratch final : public Allocator {
 public:
  explicit Scratch(ffi::ScratchAllocator& source) : source_(source) {}

  std::shared_ptr<void> allocate(const Context& /*ctx*/, std::size_t bytes) override {
    constexpr std::size_t kAlignment = 256;  // More than XLA can be asked for.
    std::size_t room = bytes + kAlignment;
    void* block = source_.Allocate(room).value_or(nullptr);
    if (block == nullptr)
      fail<OutOfMemoryError>("xla", "the GPU has no room for ", bytes, " bytes");
    return {std::shared_ptr<void>(), std::align(kAlignment, bytes, block, room)};
  }

 private:
  ffi::ScratchAllocator& source_;
};

/// XLA reports every failure as its own error, so Python raises this one again when it next runs.
void raise_later(const nb::python_error& error) {
  const auto raise = [](void* kept) {
    std::unique_ptr<nb::python_error>(static_cast<nb::python_error*>(kept))->restore();
    return -1;
  };
  Py_AddPendingCall(raise, new nb::python_error(error));
}

ffi::Error run_on(const Context& ctx, ffi::RemainingArgs inputs, ffi::RemainingRets outputs,
                  std::string_view name, std::string_view arguments) {
  try {
    std::vector<Array> operands(inputs.size());
    for (std::size_t i = 0; i < operands.size(); ++i)
      operands[i] = view_of(*inputs.get<ffi::AnyBuffer>(i), ctx.device());
    std::vector<Array> results(outputs.size());
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] = view_of(**outputs.get<ffi::AnyBuffer>(i), ctx.device());
    run_call(ctx, {name, arguments, operands}, results);
    return ffi::Error::Success();
  } catch (const ValueError& error) {
    return ffi::Error::InvalidArgument(error.what());
  } catch (const TypeError& error) {
    return ffi::Error::InvalidArgument(error.what());
  } catch (const OutOfMemoryError& error) {
    return {ffi::ErrorCode::kResourceExhausted, error.what()};
  } catch (const nb::python_error& error) {
    raise_later(error);
    return {ffi::ErrorCode::kCancelled, "interrupted"};
  } catch (const std::exception& error) {
    return ffi::Error::Internal(error.what());
  }
}

ffi::Error run_on_cpu(ffi::RemainingArgs inputs, ffi::RemainingRets outputs, std::string_view name,
                      std::string_view arguments, bool /*allows_tf32*/) {
  return run_on(Context(), inputs, outputs, name, arguments);
}

ffi::Error run_on_gpu(void* stream, std::int32_t gpu, ffi::ScratchAllocator scratch,
                      ffi::RemainingArgs inputs, ffi::RemainingRets outputs, std::string_view name,
                      std::string_view arguments, bool allows_tf32) {
  const Context ctx(Device::cuda(gpu), stream, std::make_shared<Scratch>(scratch));
  return run_on(ctx.with_tf32(allows_tf32), inputs, outputs, name, arguments);
}

template <class Binding>
auto with_call(Binding binding) {
  return std::move(binding)
      .RemainingArgs()
      .RemainingRets()
      .template Attr<std::string_view>("call")
      .template Attr<std::string_view>("arguments")
      .template Attr<bool>("allows_tf32");
}

XLA_FFI_DEFINE_HANDLER(kOnCpu, run_on_cpu, with_call(ffi::Ffi::Bind()));
XLA_FFI_DEFINE_HANDLER(kOnGpu, run_on_gpu,
                       with_call(ffi::Ffi::Bind()
                                     .Ctx<ffi::PlatformStream<void*>>()
                                     .Ctx<ffi::DeviceOrdinal>()
                                     .Ctx<ffi::ScratchAllocator>()));

nb::dict handlers() {
  nb::dict by_platform;
  by_platform["cpu"] = nb::capsule(reinterpret_cast<void*>(kOnCpu));
  by_platform["CUDA"] = nb::capsule(reinterpret_cast<void*>(kOnGpu));
  return by_platform;
}

}  // namespace
}  // namespace voxlace::python

#endif

namespace voxlace::python {
namespace {

/// Arrays with no memory, from pairs of a shape and an array of the type.
std::vector<Array> to_outlines(const nb::list& operands) {
  std::vector<Array> outlines;
  for (const nb::handle operand : operands) {
    outlines.emplace_back(nullptr, to_array(operand[1], "operand").dtype(), to_shape(operand[0]));
  }
  return outlines;
}

void bind(nb::module_& module) {
  module.def("rehearse_call",
             [](std::string_view name, std::string_view arguments, const nb::list& operands) {
               rehearse_call({name, arguments, to_outlines(operands)});
             });
  module.def("edge_part_sizes", [](std::string_view arguments, const nb::list& operands) {
    return edge_part_sizes({"relation", arguments, to_outlines(operands)});
  });
  module.def("check_fault_record", [](nb::handle record) {
    const Array words = to_array(record, "record");
    run_call(Context(), {"check_faults", "@", {&words, 1}}, {});
  });
#ifdef VOXLACE_XLA
  module.def("xla_handlers", handlers);
#else
  module.def("xla_handlers", [] { return nb::dict(); });
#endif
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
