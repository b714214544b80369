#pragma once

#include <map>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "exchange.h"
#include "voxlace/context.h"

namespace voxlace::python {

/// One kind of Python array, as its `voxlace._adapters.Adapter` describes it. Where the framework
/// has a DLPack exchange table, that stands in for the adapter's slower methods.
/// All but the Allocator's functions need the GIL.
class Framework final : public Allocator {
 public:
  /// The framework of `array`, which lives as long as the process. `name` is blamed if it is none.
  [[nodiscard]] static Framework& of(nb::handle array, std::string_view name);

  explicit Framework(nb::handle adapter);

  [[nodiscard]] Array borrow(nb::handle array, std::string_view name) const;
  [[nodiscard]] nb::object adopt(const Array& array) const;
  /// A view that cannot be written, or None if the framework has no such thing.
  [[nodiscard]] nb::object adopt_read_only(const Array& array) const;

  /// Whether the framework lends its allocator and stream on `device`.
  [[nodiscard]] bool manages(Device device) const {
    return device.is_cuda() ? manages_cuda_ : manages_cpu_;
  }
  /// A context on a device that it manages.
  [[nodiscard]] Context context(Device device);

  std::shared_ptr<void> allocate(const Context& ctx, std::size_t bytes) override;
  Array allocate_result(const Context& ctx, const Shape& shape, DType dtype) override;

 private:
  [[nodiscard]] nb::object empty(const Shape& shape, DType dtype, Device device) const;

  nb::object adapter_;
  /// `Adapter.array_maker` for each type and GPU that was asked for.
  mutable std::map<std::pair<DType, int>, nb::object> makers_;
  std::vector<nb::object> needs_export_;
  const dlpack::ExchangeTable* table_;
  bool manages_cpu_;
  bool manages_cuda_;
};

}  // namespace voxlace::python
