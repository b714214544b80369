#include <cmath>

#include "core/parallel.h"
#include "io/cells.h"
#include "io/compression.h"
#include "io/lines.h"
#include "io/matrices/market_lines.h"

namespace voxlace::io {
namespace {

using Field = MarketKind::Field;

/// The banner may lack a percent sign or its symmetry, and a title may stand above it.
MarketKind read_banner(LineReader& lines) {
  constexpr int kMostTitles = 16;
  const Input& origin = lines.rest();
  for (int titles = 0; titles <= kMostTitles && lines.next(); ++titles) {
    const std::string line = lowered(trimmed(lines.line()));
    const std::size_t start = line.find_first_not_of("% ");
    constexpr std::string_view kName = "matrixmarket";
    if (start == std::string::npos || line.compare(start, kName.size(), kName) != 0) continue;

    std::vector<std::string_view> words;
    split_cells(std::string_view(line).substr(start + kName.size()), kBlanks, words);
    if (words.size() < 3)
      lines.refuse(" must name an object, a format and a field", lines.if_cut_off());
    constexpr std::string_view kObjects[] = {"matrix"};
    std::ignore = choose(origin, "object", words[0], kObjects);
    const std::string_view field = words[2] == "double"             ? "real"
                                   : words[2] == "unsigned-integer" ? "integer"
                                                                    : words[2];
    return {origin, words[1], field, words.size() > 3 ? words[3] : "general"};
  }
  origin.refuse("not a Matrix Market file: it does not start with %%MatrixMarket");
}

class MarketReader {
 public:
  MarketReader(const File& file, const ReadOptions& options)
      : file_(file),
        lines_(gunzipped(file)),
        kind_(read_banner(lines_)),
        style_{options.decimal.value_or('.')},
        entries_(read_sizes()) {}

  Triplets read() && {
    while (done_ < count_) {
      const std::uint64_t seen = lines_.rest().position() + kWindowBytes;
      if (read_plain_lines()) continue;
      while (done_ < count_ && lines_.rest().position() < seen) read_line();
    }
    if (next_line()) lines_.refuse(" is beyond the ", count_, " entries that the header declares");
    // Every cell of an array counts, and a skew one leaves out its diagonal.
    for (std::int64_t i = 0; kind_.is_array && kind_.first_row(0) == 1 && i < shape_[0]; ++i)
      entries_.add({i, i, 0});
    return std::move(entries_);
  }

 private:
  /// What all threads parse at a time, and what one does.
  static constexpr std::size_t kWindowBytes = 1 << 20;
  static constexpr std::size_t kPieceBytes = 1 << 15;

  /// Takes the next window's lines in parallel, as far as they are plain. False unless all are.
  bool read_plain_lines() {
    if (style_.decimal_mark != '.') return false;
    std::size_t count = 0;
    for (std::string_view text = lines_.peek_lines(kWindowBytes); !text.empty(); ++count) {
      if (count == pieces_.size()) pieces_.emplace_back();
      const std::size_t end = text.find('\n', std::min(kPieceBytes, text.size() - 1)) + 1;
      pieces_[count].text = text.substr(0, end);
      text.remove_prefix(end);
    }
    parallel_tasks(static_cast<std::int64_t>(count), get_num_threads(),
                   [&](std::int64_t i, int /*thread*/) { pieces_[i].parse(kind_, shape_); });
    for (const MarketLines& piece : std::span(pieces_).first(count)) {
      if (!piece.is_plain || std::ssize(piece.entries) > count_ - done_) return false;
      for (const Triplet& entry : piece.entries) add(entry);
      lines_.skip_lines(std::ssize(piece.entries), piece.text.size());
    }
    return count > 0;
  }

  void read_line() {
    if (!next_line()) file_.refuse("the file is cut off after ", done_, " of ", count_, " entries");
    require_words(words_per_entry());
    if (kind_.is_array) return add({0, 0, value_from(0)});
    add({index(0, "row", shape_[0]), index(1, "column", shape_[1]), value_from(2)});
  }

  /// Skips comments, those that end a line too.
  bool next_line(bool in_header = false) {
    while (in_header ? lines_.next_in_header() : lines_.next()) {
      const std::vector<std::string_view>& words = lines_.words();
      words_ = {words.begin(),
                std::ranges::find(words, '%', [](std::string_view word) { return word[0]; })};
      if (!words_.empty()) return true;
    }
    return false;
  }

  [[nodiscard]] std::size_t words_per_entry() const {
    return (kind_.is_array ? 0 : 2) + (kind_.field == Field::pattern   ? 0
                                       : kind_.field == Field::complex ? 2
                                                                       : 1);
  }

  void require_words(std::size_t count) const {
    if (words_.size() == count) return;
    lines_.refuse(" needs ", count, " values with blanks between them, but has ", words_.size(),
                  words_.size() < count ? lines_.if_cut_off() : "");
  }

  /// Returns room for the entries to come.
  Triplets read_sizes() {
    if (!next_line(true)) file_.refuse("the file is cut off before its sizes");
    require_words(kind_.is_array ? 2 : 3);
    std::array<std::int64_t, 3> sizes{};
    for (std::size_t i = 0; i < words_.size(); ++i) {
      sizes[i] = integer(i).value_or(-1);
      if (sizes[i] < 0) lines_.refuse(": ", in_quotes(words_[i]), " is not a size");
    }
    shape_ = {sizes[0], sizes[1]};
    kind_.check_shape(file_, sizes[0], sizes[1]);

    count_ = kind_.is_array ? checked_entries(file_, sizes[0], sizes[1])
                            : checked_entries(file_, sizes[2]);
    const std::int64_t most = kind_.is_array || kind_.is_general() ? count_ : 2 * count_;
    if (kind_.is_array && !kind_.is_general())
      count_ = (count_ + (kind_.first_row(0) == 1 ? -1 : 1) * sizes[0]) / 2;
    lines_.rest().check_lines_fit(count_, "entries", words_per_entry());
    check_capacity(file_, most);
    return {shape_, kind_.field == Field::complex ? DType::complex128 : DType::float64, most};
  }

  /// Some programs write every number as a real.
  [[nodiscard]] std::optional<std::int64_t> integer(std::size_t word) const {
    if (const auto value = parse_integer(words_[word])) return value;
    const double real = parse_real(words_[word], style_.decimal_mark).value_or(0.5);
    if (real != std::trunc(real) || std::abs(real) > 0x1p53) return {};
    return static_cast<std::int64_t>(real);
  }

  [[nodiscard]] std::int64_t index(std::size_t word, std::string_view axis,
                                   std::int64_t size) const {
    const std::int64_t value = integer(word).value_or(0);
    if (value < 1 || value > size) {
      lines_.refuse(": the ", axis, " is ", in_quotes(words_[word]), ", but ", axis,
                    "s count from 1 to ", size);
    }
    return value - 1;
  }

  [[nodiscard]] double real(std::size_t word) const {
    const std::optional<double> value = parse_number(words_[word], style_);
    if (!value)
      lines_.refuse(": ", in_quotes(words_[word]), " is not a number",
                    decimal_hint(words_[word], style_));
    return *value;
  }

  [[nodiscard]] std::complex<double> value_from(std::size_t word) const {
    if (kind_.field == Field::pattern) return 1;
    return {real(word), kind_.field == Field::complex ? real(word + 1) : 0};
  }

  /// An array's entry gets the next cell.
  void add(Triplet entry) {
    if (kind_.is_array) {
      if (next_row_ == shape_[0]) next_row_ = kind_.first_row(++next_col_);
      entry = {next_row_++, next_col_, entry.value};
    }
    entries_.add(entry);
    if (!kind_.is_general() && entry.row != entry.col)
      entries_.add({entry.col, entry.row, kind_.mirrored(entry.value)});
    ++done_;
  }

  const File& file_;
  LineReader lines_;
  MarketKind kind_;
  NumberStyle style_;
  std::span<const std::string_view> words_;
  std::vector<MarketLines> pieces_;
  Shape shape_;
  /// Lines of entries: in all, and so far.
  std::int64_t count_ = 0;
  std::int64_t done_ = 0;
  std::int64_t next_row_ = kind_.first_row(0);
  std::int64_t next_col_ = 0;
  Triplets entries_;
};

}  // namespace

Triplets read_market(const File& file, const ReadOptions& options) {
  return MarketReader(file, options).read();
}

}  // namespace voxlace::io
