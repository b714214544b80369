#pragma once

#include <atomic>
#include <cstdint>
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
  /// The same for a check of shape, type and device, which an array with no values can pass too.
  [[nodiscard]] Array layout_of(nb::handle array, std::string_view name) const;
  /// Whether this is the whole of an array from `allocate_result`.
  [[nodiscard]] static bool has_made(const Array& array);
  [[nodiscard]] nb::object adopt(const Array& array) const;
  /// A view that cannot be written, or None if the framework has no such thing.
  [[nodiscard]] nb::object adopt_read_only(const Array& array) const;

  /// Whether the framework lends its allocator and stream on `device`.
  [[nodiscard]] bool manages(Device device) const {
    return device.is_cuda() ? manages_cuda_ : manages_cpu_;
  }
  [[nodiscard]] bool uses_openmp() const { return uses_openmp_; }
  [[nodiscard]] bool allows_tf32() const;
  /// A context on a device that it manages.
  [[nodiscard]] Context context(Device device);

  /// Lets the context's stream use what was built on `earlier`. It waits for that stream now, and
  /// blocks that exist now will not be reused before it has done with them.
  void hand_over(void* earlier, const Context& ctx);

  std::shared_ptr<void> allocate(const Context& ctx, std::size_t bytes) override;
  Array allocate_result(const Context& ctx, const Shape& shape, DType dtype) override;

 private:
  /// By the exchange table or the buffer protocol; not defined if neither can show the values.
  [[nodiscard]] Array view_of(nb::handle array, std::string_view name) const;
  [[nodiscard]] std::shared_ptr<void> new_block(const Context& ctx, std::size_t bytes);
  /// Makes `stream` wait for those that were handed something after the `since`-th hand-over.
  void await_borrowers(int gpu, void* stream, std::uint64_t since) const noexcept;
  void order_streams(int gpu, void* first, void* second) const;
  [[nodiscard]] nb::object empty(const Shape& shape, DType dtype, Device device) const;

  nb::object adapter_;
  /// `Adapter.array_maker` for each type and GPU that was asked for.
  mutable std::map<std::pair<DType, int>, nb::object> makers_;
  std::vector<nb::object> needs_export_;
  nb::object allows_tf32_;
  nb::object adopt_;
  nb::object buffer_type_;
  const DLPackExchangeAPI* table_;
  bool manages_cpu_;
  bool manages_cuda_;
  bool uses_openmp_;
  std::atomic<std::uint64_t> hand_overs_ = 0;
  /// For each GPU and stream, the number of the last hand-over to it.
  std::map<std::pair<int, void*>, std::uint64_t> borrowers_;
};

}  // namespace voxlace::python
