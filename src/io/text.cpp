#include "io/text.h"

#include <fast_float/fast_float.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <limits>

namespace voxlace::io {
namespace {

bool is_utf8(std::string_view text) {
  for (std::size_t i = 0; i < text.size();) {
    const auto lead = static_cast<unsigned char>(text[i++]);
    const int length = std::countl_one(lead);
    if (length == 0) continue;
    if (length == 1 || length > 4) return false;
    std::uint32_t code = lead & (0x7fU >> length);
    for (int k = 1; k < length; ++k, ++i) {
      if (i == text.size() || (text[i] & 0xc0) != 0x80) return false;
      code = code << 6 | (text[i] & 0x3fU);
    }
    constexpr std::uint32_t kLeastOfLength[] = {0, 0, 0x80, 0x800, 0x10000};
    const bool is_surrogate = code >= 0xd800 && code < 0xe000;
    if (code < kLeastOfLength[length] || code > 0x10ffff || is_surrogate) return false;
  }
  return true;
}

std::string_view without_plus(std::string_view word) {
  return word.starts_with('+') && !word.starts_with("+-") ? word.substr(1) : word;
}

/// Windows programs print 1.#INF, -1.#IND and 1.#QNAN, and round them like numbers: to two places,
/// 1.#J stands for either of the first two.
std::optional<double> parse_windows_special(std::string_view word, char decimal_mark) {
  const bool is_negative = word.starts_with('-');
  if (is_negative) word.remove_prefix(1);
  if (!word.starts_with(std::string{'1', decimal_mark, '#'})) return {};
  word.remove_prefix(3);
  const std::string name = lowered(word.substr(0, word.find_first_of("0eE")));
  if (name == "inf") return (is_negative ? -1 : 1) * std::numeric_limits<double>::infinity();
  constexpr std::string_view kNames[] = {"ind", "qnan", "snan", "qnb", "snb", "io",
                                         "qo",  "so",   "j",    "r",   "t"};
  if (std::ranges::count(kNames, name) == 0) return {};
  return std::numeric_limits<double>::quiet_NaN();
}

}  // namespace

std::string lowered(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

std::string as_utf8(std::string_view text) {
  if (is_utf8(text)) return std::string(text);
  std::string result;
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    if (code >= 0x80) result += static_cast<char>(0xc0 | code >> 6);
    result += static_cast<char>(code >= 0x80 ? code & 0xbf : code);
  }
  return result;
}

std::string printable(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string result;
  for (const char c : as_utf8(text)) {
    const auto code = static_cast<unsigned char>(c);
    if (code < 0x20 || code == 0x7f) {
      result += {'\\', 'x', kDigits[code >> 4], kDigits[code & 15]};
    } else {
      result += c;
    }
  }
  return result;
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t kLongest = 80;
  return '"' + printable(text.substr(0, kLongest)) + (text.size() > kLongest ? "...\"" : "\"");
}

std::optional<double> parse_real(std::string_view word, char decimal_mark) {
  word = without_plus(word);
  double value = 0;
  const auto [end, error] = fast_float::from_chars_advanced(
      word.data(), word.data() + word.size(), value,
      fast_float::parse_options(fast_float::chars_format::general, decimal_mark));
  if (error == std::errc::invalid_argument || end != word.data() + word.size()) {
    return parse_windows_special(word, decimal_mark);
  }
  return value;
}

std::optional<std::int64_t> parse_integer(std::string_view word) {
  word = without_plus(word);
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (error != std::errc{} || end != word.data() + word.size()) return {};
  return value;
}

std::string claim_name(std::string name, std::set<std::string>& taken) {
  if (taken.contains(name)) name += '_' + std::to_string(taken.size());
  while (!taken.insert(name).second) name += '_';
  return name;
}

std::string as_word(std::string name) {
  const auto is_unsafe = [](unsigned char c) {
    return c <= ' ' || c >= 0x7f || std::string_view("\",;|#").find(c) != std::string_view::npos;
  };
  std::ranges::replace_if(name, is_unsafe, '_');
  if (name == "_" || name.find_first_of("=+-@") == 0) name.insert(name.begin(), '_');
  return name;
}

}  // namespace voxlace::io
