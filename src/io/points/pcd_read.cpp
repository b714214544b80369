#include "io/compression.h"
#include "io/points/formats.h"
#include "io/points/pcd_header.h"

namespace voxlace::io {
namespace {

bool is_padding(const PcdField& field) { return field.name == "_"; }

/// A field of several values becomes name_0, name_1, ...
RecordLayout layout_of(std::span<const PcdField> fields) {
  RecordLayout layout;
  for (const PcdField& field : fields) {
    if (is_padding(field)) layout.size += field.count * size_of(field.dtype);
    for (std::int64_t i = 0; !is_padding(field) && i < field.count; ++i) {
      layout.add(field.count == 1 ? field.name : value_name(field.name, i), field.dtype);
    }
  }
  return layout;
}

class PcdTextDecoder final : public Decoder {
 public:
  PcdTextDecoder(LineReader lines, const PcdPreamble& preamble)
      : lines_(std::move(lines)), layout_(layout_of(preamble.fields)) {
    for (const PcdField& field : preamble.fields) {
      for (std::int64_t i = 0; i < field.count; ++i, ++padded_width_) {
        if (!is_padding(field)) padded_places_.push_back(padded_width_);
      }
    }
    lines_.rest().check_lines_fit(preamble.points, "points", layout_.columns.size());
    contents.count = preamble.points;
    contents.add_text_fields(layout_);
  }

  std::int64_t read(std::span<const Strided> targets, std::int64_t rows) override {
    for (std::int64_t row = 0; row < rows; ++row) {
      if (!lines_.next()) {
        lines_.rest().refuse("the file is cut off among its ", *contents.count, " points");
      }
      // Some writers print the padding, and some do not.
      const std::vector<std::string_view>& words = lines_.words();
      const bool is_padded = words.size() == padded_width_;
      if (!is_padded && words.size() != targets.size()) {
        lines_.refuse(" has ", words.size(), " values, but a point needs ", padded_width_,
                      lines_.if_cut_off());
      }
      for (std::size_t i = 0; i < targets.size(); ++i) {
        const Column& column = layout_.columns[i];
        const std::string_view word = words[is_padded ? padded_places_[i] : i];
        if (store_word(word, column.stored, targets[i].from(row))) continue;
        lines_.refuse(": ", in_quotes(column.name), " is ", in_quotes(word), ", which is not ",
                      column.stored);
      }
    }
    return rows;
  }

  void finish() override {
    if (!lines_.next()) return;
    contents.warnings.push_back(
        "line " + std::to_string(lines_.number()) +
        " and later ones are beyond the declared points, and were not read");
  }

 private:
  LineReader lines_;
  RecordLayout layout_;
  std::vector<std::size_t> padded_places_;
  std::size_t padded_width_ = 0;
};

/// The unpacked data is each field's values for all points, one field after another.
void add_compressed(TableDecoder& decoder, Input& data, const PcdPreamble& preamble) {
  std::uint32_t packed_size = 0;
  std::uint32_t size = 0;
  if (preamble.points > 0) unpack(data.take(2 * sizeof size), packed_size, size);

  // PCL leaves the padding out.
  std::vector<PcdField> fields = preamble.fields;
  if (size != preamble.points * layout_of(fields).size) std::erase_if(fields, is_padding);
  if (const std::uint64_t needed = preamble.points * layout_of(fields).size; size != needed) {
    data.refuse("its ", preamble.points, " points take ", needed,
                " bytes, but the compressed data holds ", size);
  }
  data.check_fits(packed_size, "compressed bytes", 1);
  const File unpacked(data.name, lzf_unpacked(data, data.take(packed_size), size));
  std::uint64_t offset = 0;
  for (const PcdField& field : fields) {
    const RecordLayout layout = layout_of({&field, 1});
    const std::uint64_t bytes = preamble.points * layout.size;
    if (!layout.columns.empty()) decoder.add(Input(unpacked, offset, bytes), layout);
    offset += bytes;
  }
}

/// PCL fills the file's last page with zeros, so only other bytes count as points.
void add_binary(TableDecoder& decoder, const File& file, Input data, const PcdPreamble& preamble) {
  const RecordLayout layout = layout_of(preamble.fields);
  Input spare(file, data.position() + preamble.points * layout.size);
  decoder.add(std::move(data), layout);
  if (spare.left() >= layout.size &&
      spare.peek(kBlockBytes).find_first_not_of('\0') != std::string_view::npos) {
    decoder.contents.warnings.push_back(std::to_string(spare.left()) +
                                        " bytes after the declared points were not read");
  }
}

std::unique_ptr<Decoder> decoder_for(const File& file, LineReader lines,
                                     const PcdPreamble& preamble) {
  if (preamble.encoding == Encoding::text) {
    return std::make_unique<PcdTextDecoder>(std::move(lines), preamble);
  }
  auto decoder = std::make_unique<TableDecoder>(preamble.points);
  if (preamble.encoding == Encoding::compressed) {
    add_compressed(*decoder, lines.rest(), preamble);
  } else {
    add_binary(*decoder, file, std::move(lines.rest()), preamble);
  }
  return decoder;
}

}  // namespace

std::unique_ptr<Decoder> decode_pcd(const File& file, const ReadOptions& /*options*/) {
  LineReader lines{Input(file)};
  const PcdPreamble preamble = parse_pcd_header(lines);
  std::unique_ptr<Decoder> decoder = decoder_for(file, std::move(lines), preamble);
  for (const PcdField& field : preamble.fields) {
    if (field.count > 1 && !is_padding(field)) decoder->contents.shapes[field.name] = {field.count};
  }
  const PcdHeader& header = *(decoder->contents.pcd = preamble.header);
  if (header.width * header.height > preamble.points) {
    decoder->contents.warnings.push_back("WIDTH times HEIGHT is more than POINTS, " +
                                         std::to_string(preamble.points) + ", which were read");
  }
  return decoder;
}

}  // namespace voxlace::io
