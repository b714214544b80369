// Every element is walked, so that a file cut off anywhere is noticed; only vertices become points.

#include <limits>

#include "io/points/formats.h"
#include "io/points/ply_header.h"

namespace voxlace::io {
namespace {

std::string rows_of(const PlyElement& element) { return "rows of " + in_quotes(element.name); }

class PlyDecoder final : public Decoder {
 public:
  explicit PlyDecoder(const File& file) : lines_(Input(file)), header_(parse_ply_header(lines_)) {
    const auto& elements = header_.elements;
    vertex_ = elements.begin() + header_.vertex_index();
    check_point_count(file, vertex_->count);
    std::for_each(elements.begin(), vertex_, [&](const PlyElement& element) { skip(element); });
    check_fits(*vertex_);

    contents.count = vertex_->count;
    is_text() ? contents.add_text_fields(scalars_of(*vertex_))
              : contents.add_fields(scalars_of(*vertex_));
    for (const PlyProperty& property : vertex_->properties) {
      if (!property.is_list()) continue;
      contents.warnings.push_back("the list " + in_quotes(property.name) +
                                  " of each vertex is no field, and only a PLY file keeps it");
    }
    if (elements.size() > 1 || vertex_->has_lists() || !header_.comments.empty()) {
      contents.ply = PlyElements{.source = std::make_shared<File>(file)};
    }
  }

  std::int64_t read(std::span<const Strided> targets, std::int64_t rows) override {
    take(*vertex_, targets, rows);
    return rows;
  }

  void finish() override {
    std::for_each(vertex_ + 1, header_.elements.cend(),
                  [&](const PlyElement& element) { skip(element); });
    Input& rest = lines_.rest();
    if (!trimmed(rest.peek(kBlockBytes)).empty()) {
      contents.warnings.push_back(std::to_string(rest.left()) +
                                  " bytes after what the header declares were not read");
    }
  }

 private:
  [[nodiscard]] bool is_text() const { return header_.encoding == PlyEncoding::ascii; }
  [[nodiscard]] bool is_big_endian() const { return header_.encoding == PlyEncoding::big_endian; }

  [[nodiscard]] RecordLayout scalars_of(const PlyElement& element) const {
    RecordLayout layout;
    for (const PlyProperty& property : element.properties) {
      if (!property.is_list()) layout.add(property.name, property.dtype, is_big_endian());
    }
    return layout;
  }

  void check_fits(const PlyElement& element) {
    const Input& rest = lines_.rest();
    const std::size_t lists = std::ranges::count_if(element.properties, &PlyProperty::is_list);
    is_text() ? rest.check_lines_fit(element.count, rows_of(element), element.properties.size())
              : rest.check_fits(element.count, rows_of(element), scalars_of(element).size + lists);
  }

  void skip(const PlyElement& element) {
    check_fits(element);
    if (!element.properties.empty()) take(element, {}, element.count);
  }

  /// With no targets, the rows are passed over.
  void take(const PlyElement& element, std::span<const Strided> targets, std::int64_t rows) {
    if (is_text() || element.has_lists()) {
      for (std::int64_t row = 0; row < rows; ++row) {
        is_text() ? take_line(element, targets, row) : take_uneven_record(element, targets, row);
      }
    } else if (targets.empty()) {
      lines_.rest().skip(rows * scalars_of(element).size);
    } else {
      read_records(lines_.rest(), scalars_of(element), targets, rows);
    }
  }

  void take_value(DType dtype, void* target) {
    const std::string_view bytes = lines_.rest().take(size_of(dtype));
    auto* const to = static_cast<char*>(target);
    is_big_endian() ? std::reverse_copy(bytes.begin(), bytes.end(), to)
                    : std::copy(bytes.begin(), bytes.end(), to);
  }

  void take_uneven_record(const PlyElement& element, std::span<const Strided> targets,
                          std::int64_t row) {
    auto target = targets.begin();
    for (const PlyProperty& property : element.properties) {
      if (!property.is_list() && !targets.empty()) {
        take_value(property.dtype, (target++)->from(row).data);
        continue;
      }
      std::uint64_t length = property.is_list() ? 0 : 1;
      if (property.is_list()) take_value(*property.length_dtype, &length);
      if (length > lines_.rest().left() / size_of(property.dtype)) {
        lines_.rest().refuse("the file is cut off among its ", rows_of(element));
      }
      lines_.rest().skip(length * size_of(property.dtype));
    }
  }

  void take_line(const PlyElement& element, std::span<const Strided> targets, std::int64_t row) {
    if (!lines_.next()) {
      lines_.rest().refuse("the file is cut off among its ", element.count, ' ', rows_of(element));
    }
    const std::vector<std::string_view>& words = lines_.words();
    std::size_t needed = 0;
    auto target = targets.begin();
    for (const PlyProperty& property : element.properties) {
      if (needed++ >= words.size()) continue;
      const std::string_view word = words[needed - 1];
      const std::int64_t length = property.is_list() ? parse_integer(word).value_or(-1) : 0;
      const bool is_kept = !targets.empty() && !property.is_list();
      if (length < 0 || length > std::numeric_limits<std::int32_t>::max() ||
          (is_kept && !store_word(word, property.dtype, (target++)->from(row)))) {
        lines_.refuse(": ", in_quotes(property.name), " is ", in_quotes(word),
                      ", which is not a PLY ",
                      ply_name_of(property.length_dtype.value_or(property.dtype)));
      }
      needed += static_cast<std::size_t>(length);
    }
    // Spare values cost nothing in a row that is not kept.
    if (needed > words.size() || (needed < words.size() && !targets.empty())) {
      lines_.refuse(" has ", words.size(), " values, but this ", in_quotes(element.name), " needs ",
                    needed, needed > words.size() ? lines_.if_cut_off() : "");
    }
  }

  LineReader lines_;
  PlyHeader header_;
  std::vector<PlyElement>::const_iterator vertex_;
};

}  // namespace

std::unique_ptr<Decoder> decode_ply(const File& file, const ReadOptions& /*options*/) {
  return std::make_unique<PlyDecoder>(file);
}

}  // namespace voxlace::io
