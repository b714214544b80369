#include "io/points/text_words.h"

#include "io/cells.h"
#include "io/points/formats.h"

namespace voxlace::io {
namespace {

/// A cell that was in quotes still has its own quotes doubled.
std::string as_cell(std::string_view words, char separator) {
  std::string text = as_utf8(words);
  const bool is_plain = text.find_first_of(std::string("\"'#\t;|,") + separator) == text.npos;
  if (is_plain && (!text.empty() || separator != kBlanks)) return text;
  std::string cell = "\"";
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text.compare(i, 2, "\"\"") == 0) ++i;
    cell.append(text[i] == '"' ? 2 : 1, text[i]);
  }
  return cell + '"';
}

/// Words that have a field's name give way to it, as an input's `label` does.
std::string header_for(const RecordLayout& layout, const WordColumns& words, char separator) {
  std::vector<std::string> names(layout.columns.size());
  std::ranges::transform(layout.columns, names.begin(), &Column::name);
  for (const std::string& given : words.names) {
    std::string name = as_word(as_utf8(given));
    while (std::ranges::count(names, name) > 0) name.insert(0, "input_");
    names.push_back(name);
  }
  return (separator == kBlanks ? "# " : "") + joined(names, {&separator, 1}) + '\n';
}

}  // namespace

std::unique_ptr<WordKeeper> WordKeeper::between(const File& input, const ReadOptions& options,
                                                const std::filesystem::path& output) {
  if (point_format_of(input).decode != decode_text ||
      point_format_of({output.string()}).encode != encode_text || extension_of(output) == ".pts") {
    return nullptr;
  }
  WordColumns words = word_columns(input, options);
  return words.names.empty() ? nullptr : std::make_unique<WordKeeper>(std::move(words), output);
}

WordKeeper::WordKeeper(WordColumns words, const std::filesystem::path& output)
    : words_(std::move(words)), output_(output) {}

void WordKeeper::write(const PointCloud& piece) {
  std::vector<FieldView> fields;
  fields.reserve(3 + piece.fields.size());
  for (int axis = 0; axis < 3; ++axis) {
    fields.push_back({column_name(axis), strided(piece.positions, axis)});
  }
  for (const auto& [name, values] : piece.fields) fields.push_back({name, strided(values)});
  const RecordLayout layout = Plan{output_, {}, Encoding::text, piece, fields}.layout(
      [](const FieldView& f) { return accumulator_of(f.values.dtype); });
  const char separator = separator_for(output_);
  if (output_.size() == 0) output_.append(header_for(layout, words_, separator));

  encode_records(output_, layout, fields, piece.positions.rows(), [&](std::span<char> records) {
    std::string text;
    for (std::size_t at = 0; at < records.size(); at += layout.size) {
      append_lines(text, {&records[at], layout.size}, layout, separator);
      for (const std::string_view words : words_.next()) {
        text.back() = separator;
        text += as_cell(words, separator) + '\n';
      }
    }
    output_.append(text);
  });
}

void WordKeeper::finish(std::vector<std::string>& warnings) {
  output_.commit();
  std::erase_if(warnings, [&](const std::string& line) { return line.ends_with(words_.warning); });
}

}  // namespace voxlace::io
