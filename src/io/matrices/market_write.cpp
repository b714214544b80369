#include <cmath>

#include "io/compression.h"
#include "io/matrices/market.h"

namespace voxlace::io {
namespace {

using Field = MarketKind::Field;
using Entry = Entries::Entry;

void check_entry(const Origin& origin, const MarketKind& kind, const Entries& entries,
                 const Entry& entry) {
  const auto& [row, col, value] = entry;
  const bool is_whole = value.real() == std::trunc(value.real()) && std::abs(value.real()) < 0x1p63;
  if ((kind.field != Field::complex && value.imag() != 0) ||
      (kind.field == Field::integer && !is_whole)) {
    origin.refuse("entry (", row, ", ", col, ") is not of the field asked for");
  }
  if (kind.is_general()) return;
  const std::complex<double> across = kind.mirrored(entries.at(col, row));
  if (across != value && !(std::isnan(std::abs(across)) && std::isnan(std::abs(value)))) {
    origin.refuse("entries (", row, ", ", col, ") and (", col, ", ", row,
                  ") lack the symmetry asked for");
  }
}

/// Gathers lines into blocks, and gzips them if the file's name asks for that.
class Lines {
 public:
  explicit Lines(Output& output) : output_(output) {
    if (extension_of(output.name) == ".gz") deflater_.emplace(output);
  }

  template <class Number>
  void word(Number number) {
    append_number(text, number);
    text += ' ';
  }

  void end_line() {
    text.back() = '\n';
    if (text.size() >= kBlockBytes) flush();
  }

  void finish() {
    flush();
    if (deflater_) deflater_->finish();
  }

  std::string text;

 private:
  void flush() {
    deflater_ ? deflater_->append(text) : output_.append(text);
    text.clear();
  }

  Output& output_;
  std::optional<Deflater> deflater_;
};

}  // namespace

void write_market(Output& output, Entries entries, const MatrixOptions& options) {
  const std::string format = options.format.empty() ? "coordinate" : lowered(options.format);
  const std::string field = !options.field.empty()      ? lowered(options.field)
                            : is_complex(entries.dtype) ? "complex"
                                                        : "real";
  const std::string symmetry = options.symmetry.empty() ? "general" : lowered(options.symmetry);
  const MarketKind kind(output, format, field, symmetry);
  kind.check_shape(output, entries.rows, entries.cols);
  for (Entry& entry : entries.list) entry.value = kind.field == Field::pattern ? 1 : entry.value;
  for (const Entry& entry : entries.list) check_entry(output, kind, entries, entry);
  std::erase_if(entries.list,
                [&](const Entry& entry) { return entry.row < kind.first_row(entry.col); });
  if (kind.is_array) checked_entries(output, entries.rows, entries.cols);

  Lines lines(output);
  lines.text = "%%MatrixMarket matrix " + format + ' ' + field + ' ' + symmetry + '\n';
  lines.word(entries.rows);
  lines.word(entries.cols);
  if (!kind.is_array) lines.word(entries.list.size());
  lines.end_line();
  const auto write = [&](const Entry& entry) {
    if (!kind.is_array) {
      lines.word(entry.row + 1);
      lines.word(entry.col + 1);
    }
    if (kind.field == Field::integer) lines.word(static_cast<std::int64_t>(entry.value.real()));
    if (kind.field == Field::real || kind.field == Field::complex) lines.word(entry.value.real());
    if (kind.field == Field::complex) lines.word(entry.value.imag());
    lines.end_line();
  };
  if (!kind.is_array) std::ranges::for_each(entries.list, write);
  for (std::int64_t col = 0; kind.is_array && entries.rows > 0 && col < entries.cols; ++col) {
    for (std::int64_t row = kind.first_row(col); row < entries.rows; ++row)
      write({row, col, entries.at(row, col)});
  }
  lines.finish();
}

}  // namespace voxlace::io
