#include "io/matrices/market_lines.h"

#include <fast_float/fast_float.h>

#include <limits>

namespace voxlace::io {
namespace {

/// Walks a text that ends in a line feed, which stops every scan.
class Cursor {
 public:
  explicit Cursor(std::string_view text) : at_(text.data()), end_(at_ + text.size()) {}

  [[nodiscard]] bool is_done() const { return at_ == end_; }

  bool read_index(std::int64_t size, std::int64_t& index) {
    skip_blanks();
    const char* const start = at_;
    std::uint64_t number = 0;
    for (; *at_ >= '0' && *at_ <= '9'; ++at_) number = 10 * number + (*at_ - '0');
    index = static_cast<std::int64_t>(number - 1);
    return at_ - start <= std::numeric_limits<std::int64_t>::digits10 && index >= 0 &&
           index < size && is_blank(*at_);
  }

  bool read_real(double& real) {
    skip_blanks();
    const auto [end, error] = fast_float::from_chars(at_, end_, real);
    at_ = end;
    return error == std::errc{} && is_blank(*at_);
  }

  bool read_line_end() {
    skip_blanks();
    if (*at_ == '\r') ++at_;
    return *at_++ == '\n';
  }

 private:
  void skip_blanks() {
    while (*at_ == ' ' || *at_ == '\t') ++at_;
  }

  const char* at_;
  const char* end_;
};

}  // namespace

void MarketLines::parse(const MarketKind& kind, const Shape& shape) {
  using Field = MarketKind::Field;
  entries.clear();
  for (Cursor cursor(text); !cursor.is_done();) {
    std::int64_t row = 0;
    std::int64_t col = 0;
    double real = 1;
    double imaginary = 0;
    is_plain =
        (kind.is_array || (cursor.read_index(shape[0], row) && cursor.read_index(shape[1], col))) &&
        (kind.field == Field::pattern || cursor.read_real(real)) &&
        (kind.field != Field::complex || cursor.read_real(imaginary)) && cursor.read_line_end();
    if (!is_plain) return;
    entries.emplace_back() = {row, col, {real, imaginary}};
  }
}

}  // namespace voxlace::io
