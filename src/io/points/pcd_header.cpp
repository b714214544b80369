#include "io/points/pcd_header.h"

#include <map>

namespace voxlace::io {
namespace {

/// In the order of Encoding.
constexpr std::string_view kEncodings[] = {"binary", "ascii", "binary_compressed"};

constexpr std::string_view kKeys[] = {"version", "fields", "columns",   "size",   "type", "count",
                                      "width",   "height", "viewpoint", "points", "data"};

char letter_of(DType dtype) { return is_float(dtype) ? 'F' : dtype >= DType::uint8 ? 'U' : 'I'; }

/// The words of each line, by its first.
class Entries {
 public:
  explicit Entries(LineReader& lines) : origin_(lines.rest()) {
    while (!has("data")) {
      if (!lines.next_in_header())
        origin_.refuse("the file is cut off: its header has no DATA line");
      const std::vector<std::string_view>& words = lines.words();
      if (words[0].starts_with('#')) continue;
      const std::string key = lowered(words[0]);
      if (std::ranges::count(kKeys, key) == 0) {
        lines.refuse(": ", in_quotes(words[0]), " does not belong in a PCD header");
      }
      entries_[key == "columns" ? "fields" : key] = {words.begin() + 1, words.end()};
    }
  }

  [[nodiscard]] bool has(const std::string& key) const { return entries_.contains(key); }

  [[nodiscard]] const std::vector<std::string>& words(const std::string& key) const {
    if (!has(key)) origin_.refuse("the header has no ", key, " line");
    return entries_.at(key);
  }

  /// Word `index` of a line that needs `count`, or `usual` if there is no such line.
  [[nodiscard]] std::string word(const std::string& key, const std::string& usual,
                                 std::size_t index = 0, std::size_t count = 1) const {
    if (!has(key)) return usual;
    if (words(key).size() != count) {
      origin_.refuse("the header's ", key, " line needs ", count, " values, but has ",
                     words(key).size());
    }
    return words(key)[index];
  }

  [[nodiscard]] std::int64_t count(const std::string& key, std::int64_t usual,
                                   std::size_t index = 0, std::size_t words = 1) const {
    const std::string text = word(key, std::to_string(usual), index, words);
    const std::int64_t value = parse_integer(text).value_or(-1);
    if (value < 0) origin_.refuse("the header's ", key, " is ", in_quotes(text), ", not a count");
    return value;
  }

 private:
  const Origin& origin_;
  std::map<std::string, std::vector<std::string>> entries_;
};

std::vector<PcdField> parse_fields(const Origin& origin, const Entries& entries) {
  const std::vector<std::string>& names = entries.words("fields");
  check_field_count(origin, names.size());
  std::vector<PcdField> fields;
  std::uint64_t values = 0;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const std::string letter = entries.word("type", "F", i, names.size());
    const std::size_t size = entries.count("size", 4, i, names.size());
    const std::int64_t count = entries.count("count", 1, i, names.size());
    check_field_count(origin, values += count);
    origin.check_limit(names[i].size() * count, "bytes of names", "kMaxLineBytes", kMaxLineBytes);
    for (int code = 0; fields.size() == i; ++code) {
      const auto dtype = static_cast<DType>(code);
      if (is_complex(dtype)) {
        origin.refuse("the field ", in_quotes(names[i]), " has type ", in_quotes(letter),
                      " and size ", size, ", which PCD does not define");
      }
      if (!is_half(dtype) && size_of(dtype) == size &&
          lowered(letter) == lowered(std::string(1, letter_of(dtype)))) {
        fields.push_back({names[i], dtype, count});
      }
    }
  }
  return fields;
}

}  // namespace

PcdPreamble parse_pcd_header(LineReader& lines) {
  const Origin& origin = lines.rest();
  const Entries entries(lines);
  PcdPreamble preamble{.fields = parse_fields(origin, entries), .header = {}};

  PcdHeader& header = preamble.header;
  if (!entries.has("points") && !entries.has("width"))
    origin.refuse("the header has no points line");
  header.width = entries.count("width", 0);
  header.height = entries.count("height", 1);
  check_point_count(origin, header.width);
  check_point_count(origin, header.height);
  preamble.points = entries.count("points", header.width * header.height);
  check_point_count(origin, preamble.points);
  for (std::size_t i = 0; entries.has("viewpoint") && i < header.viewpoint.size(); ++i) {
    const std::string word = entries.word("viewpoint", "", i, header.viewpoint.size());
    const std::optional<double> value = parse_real(word);
    if (!value) origin.refuse("the header's viewpoint holds ", in_quotes(word), ", not a number");
    header.viewpoint[i] = *value;
  }

  const std::string encoding = entries.word("data", "");
  const auto* const found = std::ranges::find(kEncodings, lowered(encoding));
  if (found == std::end(kEncodings)) {
    origin.refuse("DATA is ", in_quotes(encoding), ", not one of ", joined(kEncodings));
  }
  preamble.encoding = static_cast<Encoding>(found - kEncodings);
  return preamble;
}

std::string format_pcd_header(const PcdPreamble& preamble) {
  std::string names = "FIELDS";
  std::string sizes = "\nSIZE";
  std::string types = "\nTYPE";
  std::string counts = "\nCOUNT";
  for (const auto& [name, dtype, count] : preamble.fields) {
    names += ' ' + name;
    sizes += ' ' + std::to_string(size_of(dtype));
    types += {' ', letter_of(dtype)};
    counts += ' ' + std::to_string(count);
  }
  std::string viewpoint = "\nVIEWPOINT";
  for (const double value : preamble.header.viewpoint) append_number(viewpoint += ' ', value);
  return "# .PCD v0.7 - Point Cloud Data file format\nVERSION 0.7\n" + names + sizes + types +
         counts + "\nWIDTH " + std::to_string(preamble.header.width) + "\nHEIGHT " +
         std::to_string(preamble.header.height) + viewpoint + "\nPOINTS " +
         std::to_string(preamble.points) + "\nDATA " +
         std::string(kEncodings[static_cast<int>(preamble.encoding)]) + '\n';
}

}  // namespace voxlace::io
