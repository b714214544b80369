#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "voxlace/coordinates.h"
#include "voxlace/kernel_spec.h"
#include "voxlace/sparse.h"

namespace voxlace {

/// Three int32 arrays with one entry for each edge, ordered by output row, then tap.
struct KernelEdges {
  Array in_rows;
  Array out_rows;
  Array kernel_ids;
};

/// A relation as an (n_out, n_in) matrix in compressed rows, each in the order of its taps. The
/// arrays are int32: row o holds the entries from indptr[o] to before indptr[o + 1].
struct KernelCsr {
  Array indptr;
  Array indices;
  Array kernel_ids;
  Shape shape;
  /// The same arrays with float32 ones for values, whose product is a sum over each row's inputs.
  CSR matrix;

  operator const CSR&() const { return matrix; }  // NOLINT(google-explicit-constructor)
};

/// Which input row reaches which output row through which tap. Immutable; copies share everything.
class KernelRelation {
 public:
  struct Data;

  KernelRelation(std::shared_ptr<const Data> data, bool fine_to_coarse)
      : data_(std::move(data)), fine_to_coarse_(fine_to_coarse) {}

  [[nodiscard]] const CoordinateSet& input() const;
  [[nodiscard]] const CoordinateSet& output() const;
  /// Rows that features have on either side, padding included.
  [[nodiscard]] std::int64_t n_in() const { return input().rows(); }
  [[nodiscard]] std::int64_t n_out() const { return output().rows(); }
  [[nodiscard]] std::int64_t n_kernels() const;
  [[nodiscard]] Device device() const { return input().device(); }
  [[nodiscard]] const KernelSpec& spec() const;
  /// Row-major (n_kernels, dims).
  [[nodiscard]] const std::vector<std::int32_t>& offsets() const;

  /// The same edges reversed. What kernels need for it is built at its first use and kept.
  [[nodiscard]] KernelRelation T() const { return {data_, !fine_to_coarse_}; }

  /// Lists the edges anew, after `check`. Waits for the device.
  [[nodiscard]] KernelEdges edges(const Context& ctx) const;
  [[nodiscard]] KernelCsr to_csr(const Context& ctx) const;
  /// `CoordinateSet::check` of both sides.
  void check(const Context& ctx) const;
  /// Memory held for the edges, in both directions.
  [[nodiscard]] std::size_t bytes() const;

  [[nodiscard]] const Data& data() const { return *data_; }
  [[nodiscard]] const std::shared_ptr<const Data>& shared_data() const { return data_; }
  [[nodiscard]] bool fine_to_coarse() const { return fine_to_coarse_; }

  /// Identity, not contents.
  friend bool operator==(const KernelRelation&, const KernelRelation&) = default;

 private:
  std::shared_ptr<const Data> data_;
  bool fine_to_coarse_;
};

/// Which coarse sites a forward relation outputs.
enum class Support : std::uint8_t {
  parents,  ///< the distinct floor(cell / stride); the input set itself at stride 1
  reached,  ///< every site that some tap reaches
};

/// Keeps the sites with lower <= cell < upper.
struct Bounds {
  Axes lower = 0;
  Axes upper = 0;

  friend auto operator<=>(const Bounds&, const Bounds&) = default;
};

/// How a relation's output set is made. New sets are in ascending lexicographic order.
struct OutputOptions {
  Support support = Support::parents;
  /// For reached sites only: `Support::reached`, and transposed or generative relations.
  std::optional<Bounds> bounds{};
  /// Pads a new set to this many rows and does not wait for the device; see OnFault.
  std::optional<std::int64_t> capacity{};

  friend auto operator<=>(const OutputOptions&, const OutputOptions&) = default;
};

// These builders cache nothing; CoordinateManager does. One that makes a new set waits for its
// size.

/// From fine to coarse. The output's stride is the input's times the kernel's.
[[nodiscard]] KernelRelation build_kernel_relation(const Context& ctx, const CoordinateSet& input,
                                                   const KernelSpec& spec = {},
                                                   const OutputOptions& options = {});

/// From a set onto itself. Sizes must be odd, the stride 1 and the padding 0.
[[nodiscard]] KernelRelation build_submanifold_kernel_relation(const Context& ctx,
                                                               const CoordinateSet& input,
                                                               const KernelSpec& spec = {});

/// From fine to the given coarse set.
[[nodiscard]] KernelRelation build_target_kernel_relation(const Context& ctx,
                                                          const CoordinateSet& input,
                                                          const CoordinateSet& target,
                                                          const KernelSpec& spec = {});

/// From coarse to every fine site that some tap reaches. The kernel's stride must divide the
/// input's. To return to a given fine set, take `T` of the target relation from that set.
[[nodiscard]] KernelRelation build_transposed_kernel_relation(
    const Context& ctx, const CoordinateSet& input,
    const KernelSpec& spec = {.size = 2, .stride = 2}, const OutputOptions& options = {});

/// From coarse to every child: a transposed relation without dilation.
[[nodiscard]] KernelRelation build_generative_relation(
    const Context& ctx, const CoordinateSet& input,
    const KernelSpec& spec = {.size = 2, .stride = 2}, const OutputOptions& options = {});

}  // namespace voxlace
