#include "io/python_literal.h"

#include <algorithm>
#include <charconv>

#include "io/text.h"

namespace voxlace::io {
namespace {

constexpr int kDeepest = 8;
constexpr int kMostLiterals = 1 << 17;
constexpr std::string_view kOpeners = "([{";
constexpr std::string_view kClosers = ")]}";
constexpr std::string_view kSeparators = " \t\r\n,:";

// Each function takes what it reads off the front of `rest`.

char take(std::string_view& rest) {
  const char c = rest.front();
  rest.remove_prefix(1);
  return c;
}

char take_escape(std::string_view& rest) {
  const char c = take(rest);
  if (c == 'x' && rest.size() >= 2) {
    unsigned code = 0;
    std::from_chars(rest.data(), rest.data() + 2, code, 16);
    rest.remove_prefix(2);
    return static_cast<char>(code);
  }
  const std::size_t control = std::string_view("ntr").find(c);
  return control == std::string_view::npos ? c : "\n\t\r"[control];
}

bool take_string(std::string_view& rest, std::string& text) {
  const char quote = take(rest);
  while (!rest.empty()) {
    const char c = take(rest);
    if (c == quote) return true;
    text += c == '\\' && !rest.empty() ? take_escape(rest) : c;
  }
  return false;
}

bool skip_separators(std::string_view& rest) {
  rest.remove_prefix(std::min(rest.size(), rest.find_first_not_of(kSeparators)));
  return !rest.empty();
}

bool take_literal(std::string_view& rest, PythonLiteral& literal, int depth, int& count) {
  if (!skip_separators(rest) || depth > kDeepest || ++count > kMostLiterals) return false;
  if (rest.front() == '\'' || rest.front() == '"') return take_string(rest, literal.text);

  const std::size_t bracket = kOpeners.find(rest.front());
  if (bracket == std::string_view::npos) {
    literal.text = rest.substr(0, rest.find_first_of(" \t\r\n,:)]}"));
    rest.remove_prefix(literal.text.size());
    return !literal.text.empty();
  }
  take(rest);
  literal.is_sequence = true;
  while (skip_separators(rest)) {
    if (rest.front() == kClosers[bracket]) return take(rest) != '\0';
    if (!take_literal(rest, literal.items.emplace_back(), depth + 1, count)) return false;
  }
  return false;
}

}  // namespace

const PythonLiteral* PythonLiteral::find(std::string_view key) const {
  for (std::size_t i = 0; i + 1 < items.size(); i += 2) {
    if (items[i].text == key) return &items[i + 1];
  }
  return nullptr;
}

std::optional<PythonLiteral> parse_python_literal(std::string_view text) {
  PythonLiteral literal;
  int count = 0;
  if (!take_literal(text, literal, 0, count)) return {};
  return literal;
}

std::string python_string(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '\\' || c == '\'') escaped += '\\';
    escaped += c;
  }
  return '\'' + printable(escaped) + '\'';
}

}  // namespace voxlace::io
