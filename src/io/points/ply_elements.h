#pragma once

#include <functional>

#include "io/points/ply_header.h"

namespace voxlace::io {

/// Copies all but the vertices' plain values from a PLY file, as text or little-endian binary. The
/// three steps are called in the order in which they are declared.
class PlyCopier {
 public:
  using Sink = std::function<void(std::string_view)>;

  /// Left out, `as_text` is as the source has it.
  explicit PlyCopier(const File& source, std::optional<bool> as_text = {});

  /// The header of the copy.
  [[nodiscard]] PlyHeader header() const;

  void copy_before_vertices(const Sink& sink);
  /// Appends the lists of the next vertex, which ends its line. It is called for each vertex, if
  /// they have lists.
  void copy_vertex_lists(std::string& bytes) { copy_row(source_.elements[vertex_], bytes); }
  void copy_after_vertices(const Sink& sink);

 private:
  [[nodiscard]] bool is_text() const { return source_.encoding == PlyEncoding::ascii; }
  void next_line();
  void copy_elements(std::span<const PlyElement> elements, const Sink& sink);
  void copy_row(const PlyElement& element, std::string& bytes);
  /// Returns the value's bytes as a number, which for a list's length is that length.
  std::uint64_t copy_value(DType dtype, bool is_length, std::string* bytes);

  LineReader lines_;
  PlyHeader source_;
  std::size_t vertex_;
  bool as_text_;
  std::span<const std::string_view> words_;
};

/// See `PlyElements::bytes`.
[[nodiscard]] std::string without_points(const File& file);

}  // namespace voxlace::io
