#include <cmath>
#include <limits>
#include <utility>

#include "io/lines.h"
#include "io/points/formats.h"
#include "io/points/text_dialect.h"
#include "io/points/text_names.h"
#include "io/points/text_sample.h"
#include "io/points/text_words.h"

namespace voxlace::io {
namespace {

/// A column is float64 if its first lines allow, since a later line may need it.
class TextDecoder final : public Decoder {
 public:
  TextDecoder(const File& file, const ReadOptions& options)
      : dialect_(find_dialect(file, options)),
        lines_(Input(file)),
        is_pts_(extension_of(file.name) == ".pts") {
    if (!dialect_.words.empty()) contents.warnings.push_back(warning_of_words());
    for (std::size_t i = 0; i < dialect_.names.size(); ++i) {
      if (dialect_.names[i].empty()) continue;
      contents.fields.push_back({dialect_.names[i], dialect_.dtypes[i]});
      places_.push_back(i);
    }
  }

  std::int64_t read(std::span<const Strided> targets, std::int64_t rows) override {
    std::int64_t row = 0;
    for (; row < rows && next_row(); ++row, ++points_) {
      for (std::size_t i = 0; i < places_.size(); ++i) {
        const auto store = [&](auto value) {
          std::memcpy(targets[i].from(row).data, &value, sizeof value);
        };
        targets[i].dtype == DType::int64 ? store(integer_in(places_[i]))
                                         : store(number_in(places_[i]));
      }
    }
    return row;
  }

  void finish() override {
    if (declared_ && points_ < *declared_) {
      lines_.rest().refuse("the file is cut off: it declares ", *declared_, " points, but has ",
                           points_);
    }
    if (declared_ && points_ > *declared_) {
      contents.warnings.push_back("it declares " + std::to_string(*declared_) +
                                  " points, but has " + std::to_string(points_) +
                                  "; all were read");
    }
  }

  [[nodiscard]] static WordColumns words_of(const std::shared_ptr<TextDecoder>& decoder) {
    WordColumns words{{}, decoder->warning_of_words(), [decoder] { return decoder->next_words(); }};
    for (const auto& [place, name] : decoder->dialect_.words) words.names.push_back(name);
    return words;
  }

 private:
  [[nodiscard]] std::string warning_of_words() const {
    std::vector<std::string> names;
    names.reserve(dialect_.words.size());
    for (const auto& [place, name] : dialect_.words) names.push_back(in_quotes(name));
    return "columns that are not numbers were left out: " + joined(names);
  }

  std::vector<std::string_view> next_words() {
    if (!next_row()) lines_.rest().refuse("it changed while it was read");
    std::vector<std::string_view> words;
    words.reserve(dialect_.words.size());
    for (const auto& [place, name] : dialect_.words) words.push_back(cells_[place]);
    return words;
  }

  bool next_row() {
    while (lines_.next()) {
      const bool follows_header = std::exchange(is_at_header_, lines_.line() == dialect_.header);
      if (is_at_header_ || (follows_header && lines_.line() == dialect_.units) || take_comment())
        continue;
      const bool is_title = lines_.number() < dialect_.first_line;
      if (!split_cells(lines_.line(), dialect_.separator, cells_) && !is_title)
        split_joined_lines();
      if (take_count() || is_title || std::ranges::all_of(cells_, &std::string_view::empty))
        continue;

      const std::size_t width = dialect_.names.size();
      while (cells_.size() > width && cells_.back().empty()) cells_.pop_back();
      if (is_total()) continue;
      if (cells_.size() == width) return true;
      lines_.refuse(" has ", cells_.size(), cells_.size() == 1 ? " value" : " values",
                    ", but the file has ", width, " columns",
                    cells_.size() < width ? lines_.if_cut_off() : "");
    }
    return false;
  }

  void warn_once(const std::string& topic, const std::string& warning) {
    if (!warned_.insert(topic).second) return;
    contents.warnings.push_back("line " + std::to_string(lines_.number()) + warning);
  }

  /// A row whose name is "#7" looks like a comment too.
  bool take_comment() {
    if (!is_comment(lines_.line())) return false;
    split_cells(lines_.line(), dialect_.separator, cells_);
    if (cells_.size() == dialect_.names.size() && std::ranges::count_if(cells_, is_number) >= 2) {
      warn_once("", " and others like it look like points, but are comments and were not read");
    }
    return true;
  }

  /// The last row of a spreadsheet may hold sums.
  bool is_total() {
    const std::string label =
        dialect_.names[0].empty() && cells_[0].size() <= 6 ? lowered(cells_[0]) : "";
    if (label != "total" && label != "totals" && label != "sum") return false;
    warn_once(label, " holds totals, and was not read");
    return true;
  }

  /// A quoted cell may hold line ends.
  void split_joined_lines() {
    constexpr int kMostLines = 64;
    const std::int64_t first = lines_.number();
    joined_ = lines_.line();
    for (int count = 1; count < kMostLines && joined_.size() < kMaxLineBytes && lines_.next();
         ++count) {
      if (split_cells(joined_.append(" ").append(lines_.line()), dialect_.separator, cells_))
        return;
    }
    lines_.rest().refuse("line ", first, " opens a quote that is not closed");
  }

  /// In a PTS file a count opens each scan.
  bool take_count() {
    const std::optional<std::int64_t> count = is_pts_ ? lone_count(cells_) : std::nullopt;
    if (!count) return false;
    check_point_count(lines_.rest(), *count);
    declared_ = declared_.value_or(0) + *count;
    check_point_count(lines_.rest(), *declared_);
    return true;
  }

  std::int64_t integer_in(std::size_t column) {
    if (const auto value = parse_integer(cells_[column])) return *value;
    lines_.refuse(": ", in_quotes(dialect_.names[column]), " is ", in_quotes(cells_[column]),
                  ", but its column holds 64-bit integers; mend it, or leave the column out with ",
                  "--fields");
  }

  double number_in(std::size_t column) {
    const std::string_view cell = cells_[column];
    if (const auto value = parse_number(cell, dialect_.numbers)) {
      if (std::abs(*value) >= 0x1p53) note_if_rounded(dialect_.names[column], cell, *value);
      return *value;
    }
    if (!is_missing(cell)) note_bad_cell(dialect_.names[column], cell);
    return std::numeric_limits<double>::quiet_NaN();
  }

  /// As a time in nanoseconds is.
  void note_if_rounded(const std::string& name, std::string_view cell, double value) {
    const std::optional<std::int64_t> exact = parse_integer(cell);
    if (!exact || (value < 0x1p63 && static_cast<std::int64_t>(value) == *exact)) return;
    warn_once('\n' + name, ": " + in_quotes(name) + " is " + in_quotes(cell) +
                               ", which has more digits than float64; such values are rounded");
  }

  void note_bad_cell(const std::string& name, std::string_view cell) {
    const std::string_view hint = decimal_hint(cell, dialect_.numbers);
    const auto fault = [&] {
      return ": " + in_quotes(name) + " is " + in_quotes(cell) + ", which is not a number";
    };
    if (axis_named(name) || !hint.empty()) lines_.refuse(fault(), hint);
    warn_once(name, fault() + "; such values are NaN");
  }

  TextDialect dialect_;
  LineReader lines_;
  bool is_pts_;
  bool is_at_header_ = false;
  /// The column of each field.
  std::vector<std::size_t> places_;
  std::vector<std::string_view> cells_;
  std::string joined_;
  std::set<std::string> warned_;
  std::int64_t points_ = 0;
  std::optional<std::int64_t> declared_;
};

}  // namespace

std::unique_ptr<Decoder> decode_text(const File& file, const ReadOptions& options) {
  return std::make_unique<TextDecoder>(file, options);
}

WordColumns word_columns(const File& file, const ReadOptions& options) {
  return TextDecoder::words_of(std::make_shared<TextDecoder>(file, options));
}

}  // namespace voxlace::io
