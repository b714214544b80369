#include "io/points/ply_elements.h"

#include "io/points/records.h"

namespace voxlace::io {
namespace {

bool has_rows(const PlyElement& element) {
  return element.count > 0 && !element.properties.empty();
}

}  // namespace

PlyCopier::PlyCopier(const File& source, std::optional<bool> as_text)
    : lines_(Input(source)),
      source_(parse_ply_header(lines_)),
      vertex_(source_.vertex_index()),
      as_text_(as_text.value_or(is_text())) {}

PlyHeader PlyCopier::header() const {
  PlyHeader copy = source_;
  copy.encoding = as_text_ ? PlyEncoding::ascii : PlyEncoding::little_endian;
  std::erase_if(copy.elements[vertex_].properties, std::not_fn(&PlyProperty::is_list));
  return copy;
}

void PlyCopier::copy_before_vertices(const Sink& sink) {
  copy_elements(std::span(source_.elements).first(vertex_), sink);
}

void PlyCopier::copy_after_vertices(const Sink& sink) {
  const auto later = std::span(source_.elements).subspan(vertex_ + 1);
  if (std::ranges::none_of(later, has_rows)) return;
  const PlyElement& vertex = source_.elements[vertex_];
  if (!vertex.has_lists() && has_rows(vertex)) {
    for (std::int64_t row = 0; is_text() && row < vertex.count; ++row) next_line();
    for (const PlyProperty& property : vertex.properties) {
      if (!is_text()) lines_.rest().skip(vertex.count * size_of(property.dtype));
    }
  }
  copy_elements(later, sink);
}

void PlyCopier::next_line() {
  if (!lines_.next()) lines_.rest().refuse("the file is cut off");
}

void PlyCopier::copy_elements(std::span<const PlyElement> elements, const Sink& sink) {
  std::string bytes;
  for (const PlyElement& element : elements) {
    for (std::int64_t row = 0; has_rows(element) && row < element.count; ++row) {
      copy_row(element, bytes);
      if (bytes.size() < kBlockBytes) continue;
      sink(bytes);
      bytes.clear();
    }
  }
  sink(bytes);
}

void PlyCopier::copy_row(const PlyElement& element, std::string& bytes) {
  if (is_text()) {
    next_line();
    words_ = lines_.words();
  }
  const bool is_vertex = &element == &source_.elements[vertex_];
  for (const PlyProperty& property : element.properties) {
    std::string* const kept = property.is_list() || !is_vertex ? &bytes : nullptr;
    const std::uint64_t length =
        property.is_list() ? copy_value(*property.length_dtype, true, kept) : 1;
    for (std::uint64_t i = 0; i < length; ++i) copy_value(property.dtype, false, kept);
  }
  if (as_text_) bytes.back() = '\n';
}

std::uint64_t PlyCopier::copy_value(DType dtype, bool is_length, std::string* bytes) {
  std::uint64_t bits = 0;
  const Strided value{reinterpret_cast<char*>(&bits), 0, dtype};
  if (is_text()) {
    if (words_.empty()) lines_.refuse(" has too few values", lines_.if_cut_off());
    const std::string_view word = words_[0];
    words_ = words_.subspan(1);
    if (bytes == nullptr) return 0;
    if (as_text_) {
      bytes->append(word).push_back(' ');
      return is_length ? parse_integer(word).value_or(-1) : 0;
    }
    if (!store_word(word, dtype, value)) {
      lines_.refuse(": ", in_quotes(word), " is not a PLY ", ply_name_of(dtype));
    }
  } else {
    lines_.rest().take(size_of(dtype)).copy(value.data, size_of(dtype));
    if (source_.encoding == PlyEncoding::big_endian) reverse_bytes(value, 1);
    if (bytes == nullptr) return 0;
  }
  const std::string_view stored(value.data, size_of(dtype));
  if (as_text_) {
    append_word(*bytes, stored, dtype);
    bytes->push_back(' ');
  } else {
    bytes->append(stored);
  }
  return bits;
}

std::string without_points(const File& file) {
  PlyCopier copier(file);
  const PlyHeader header = copier.header();
  const PlyElement& vertex = header.elements[header.vertex_index()];
  std::string bytes = format_ply_header(header);
  const auto append = [&](std::string_view block) { bytes += block; };
  copier.copy_before_vertices(append);
  for (std::int64_t row = 0; vertex.has_lists() && row < vertex.count; ++row) {
    copier.copy_vertex_lists(bytes);
  }
  copier.copy_after_vertices(append);
  return bytes;
}

}  // namespace voxlace::io
