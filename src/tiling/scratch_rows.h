#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "voxlace/array.h"

namespace voxlace::tiling {

/// The rows [begin, end).
struct Rows {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] std::int64_t count() const { return end - begin; }
};

/// An array on disk, in a file that has no name and so cannot be left behind. Copies share it.
class ScratchRows {
 public:
  ScratchRows() = default;
  /// For rows of the type and shape of those of `like`, on the file system that `beside` is on.
  ScratchRows(const std::filesystem::path& beside, const Array& like);

  /// The rows of all `parts`, one after another. `values` is on the host, and a float type is
  /// converted.
  [[nodiscard]] Array read(std::span<const Rows> parts) const;
  void write(std::span<const Rows> parts, const Array& values) const;

  [[nodiscard]] Array read(Rows rows) const { return read({&rows, 1}); }
  void write(Rows rows, const Array& values) const { write({&rows, 1}, values); }

 private:
  template <class Transfer>
  void transfer(std::span<const Rows> parts, const Array& values, const Transfer& call) const;

  std::string name_;
  std::shared_ptr<const int> descriptor_;
  Shape shape_;
  DType dtype_ = DType::float32;
};

/// Row i of the result is row `order[i]` of packed host `values`.
[[nodiscard]] Array take_rows(const Array& values, std::span<const std::int32_t> order);

/// Packed host arrays, at least one, end to end.
[[nodiscard]] Array concatenated(std::span<const Array> parts);

}  // namespace voxlace::tiling
