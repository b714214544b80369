#include "io/points/ply_header.h"

#include <algorithm>

#include "io/points/records.h"

namespace voxlace::io {
namespace {

struct PlyType {
  std::string_view name;
  DType dtype;
};

// Each type is also spelled as its DType is. The last three are not standard, but occur.
constexpr PlyType kTypes[] = {
    {"char", DType::int8},     {"uchar", DType::uint8},    {"short", DType::int16},
    {"ushort", DType::uint16}, {"int", DType::int32},      {"uint", DType::uint32},
    {"float", DType::float32}, {"double", DType::float64}, {"int64", DType::int64},
    {"uint64", DType::uint64}, {"bool", DType::uint8},
};

/// In the order of PlyEncoding.
constexpr std::string_view kEncodings[] = {"ascii", "binary_little_endian", "binary_big_endian"};

class HeaderParser {
 public:
  explicit HeaderParser(LineReader& lines) : source_(lines.rest()), lines_(lines) {}

  PlyHeader parse() {
    if (!lines_.next() || keyword(0) != "ply") {
      source_.refuse("not a PLY file: its first line is not \"ply\"");
    }
    while (true) {
      const bool has_line = lines_.next_in_header();
      if (has_line && keyword(0) == "end_header") break;
      if (!has_line || !lines_.if_cut_off().empty()) {
        source_.refuse("the file is cut off: its header has no end_header");
      }
      parse_line();
    }
    if (!encoding_) source_.refuse("the header has no format line");
    const auto count = std::ranges::count_if(elements_, &PlyElement::is_vertex);
    if (count != 1) source_.refuse("the header needs one vertex element, but has ", count);
    return {*encoding_, std::move(comments_), std::move(elements_)};
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    lines_.refuse(": ", parts...);
  }

  [[nodiscard]] std::string_view word(std::size_t index) const {
    if (index >= lines_.words().size()) refuse(in_quotes(lines_.words()[0]), " is incomplete");
    return lines_.words()[index];
  }

  [[nodiscard]] std::string keyword(std::size_t index) const { return lowered(word(index)); }

  /// Some writers put spaces in a name.
  [[nodiscard]] std::string name_from(std::size_t index) const {
    return {word(index).begin(), lines_.words().back().end()};
  }

  [[nodiscard]] DType type(std::size_t index) const {
    const std::string name = keyword(index);
    for (const PlyType& known : kTypes) {
      if (name == known.name || name == name_of(known.dtype)) return known.dtype;
    }
    refuse(in_quotes(word(index)), " is not a PLY type");
  }

  void parse_line() {
    const std::string kind = keyword(0);
    if (kind == "format") return parse_format();
    if (kind == "element") return parse_element();
    if (kind == "property") return parse_property();
    if (kind == "comment" || kind == "obj_info") {
      comments_.push_back(lines_.words().size() > 1 ? kind + ' ' + name_from(1) : kind);
      return;
    }
    // Some writers put a bare remark above the elements, where it can be nothing else.
    if (!elements_.empty()) refuse(in_quotes(word(0)), " does not belong in a PLY header");
    comments_.push_back("comment " + name_from(0));
  }

  void parse_format() {
    const auto* const found = std::ranges::find(kEncodings, keyword(1));
    if (found == std::end(kEncodings)) {
      refuse("the format is ", in_quotes(word(1)), ", not one of ", joined(kEncodings));
    }
    encoding_ = static_cast<PlyEncoding>(found - kEncodings);
  }

  void parse_element() {
    const std::optional<std::int64_t> count = parse_integer(word(2));
    if (!count || *count < 0 || lines_.words().size() > 3) {
      refuse(in_quotes(name_from(2)), " is not a count");
    }
    elements_.push_back({std::string(word(1)), *count});
  }

  void parse_property() {
    if (elements_.empty()) refuse("a property comes before any element");
    std::vector<PlyProperty>& properties = elements_.back().properties;
    if (keyword(1) == "list") {
      if (is_float(type(2))) refuse("a list's length must be an integer, not ", type(2));
      properties.push_back({name_from(4), type(3), type(2)});
    } else {
      properties.push_back({name_from(2), type(1)});
    }
    check_field_count(source_, properties.size());
  }

  const Input& source_;
  LineReader& lines_;
  std::optional<PlyEncoding> encoding_;
  std::vector<std::string> comments_;
  std::vector<PlyElement> elements_;
};

}  // namespace

PlyHeader parse_ply_header(LineReader& lines) { return HeaderParser(lines).parse(); }

std::string format_ply_header(const PlyHeader& header) {
  std::string text = "ply\nformat ";
  text.append(kEncodings[static_cast<int>(header.encoding)]).append(" 1.0\n");
  for (const std::string& comment : header.comments) text += comment + '\n';
  for (const PlyElement& element : header.elements) {
    text += "element " + (element.is_vertex() ? "vertex" : as_word(element.name)) + ' ' +
            std::to_string(element.count) + '\n';
    std::set<std::string> names;
    for (const auto& [name, dtype, length_dtype] : element.properties) {
      text += "property ";
      if (length_dtype) text.append("list ").append(ply_name_of(*length_dtype)).append(" ");
      text.append(ply_name_of(dtype)).append(' ' + claim_name(as_word(name), names) + '\n');
    }
  }
  return text + "end_header\n";
}

std::string_view ply_name_of(DType dtype) {
  return std::ranges::find(kTypes, dtype, &PlyType::dtype)->name;
}

}  // namespace voxlace::io
