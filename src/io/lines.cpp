#include "io/lines.h"

#include <iconv.h>

namespace voxlace::io {
namespace {

Input from_utf16(Input text) {
  iconv_t opened = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(opened) == -1) text.refuse("UTF-16 cannot be decoded here");
  const std::shared_ptr<void> converter(opened, iconv_close);
  const auto source = std::make_shared<Input>(std::move(text));
  const std::uint64_t most_bytes = 2 * source->left();
  return Input::from_blocks(source->name, most_bytes, [=](std::string& block) {
    constexpr std::size_t kLongestCharacter = 4;
    const std::string_view bytes = source->peek(kLongestCharacter);
    if (bytes.empty()) return false;
    block.resize(2 * bytes.size());
    char* from = const_cast<char*>(bytes.data());
    char* to = block.data();
    std::size_t unread = bytes.size();
    std::size_t room = block.size();
    iconv(converter.get(), &from, &unread, &to, &room);
    if (unread == bytes.size()) source->refuse("it is not valid UTF-16");
    source->skip(bytes.size() - unread);
    block.resize(block.size() - room);
    return true;
  });
}

/// The first CR or LF. Looking a little way at a time keeps the search for the rarer one short.
std::size_t find_line_end(std::string_view text) {
  constexpr std::size_t kStretch = 256;
  for (std::size_t start = 0; start < text.size(); start += kStretch) {
    const std::string_view stretch = text.substr(start, kStretch);
    const std::size_t feed = stretch.find('\n');
    const std::size_t end = std::min(feed, stretch.substr(0, feed).find('\r'));
    if (end != std::string_view::npos) return start + end;
  }
  return text.size();
}

}  // namespace

LineReader::LineReader(Input text) : input_(std::move(text)) {
  const std::string_view start = input_.peek(3);
  if (start.starts_with("\xef\xbb\xbf")) {
    input_.skip(3);
  } else if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) {
    input_ = from_utf16(std::move(input_));
  }
}

bool LineReader::next_of_any_kind() {
  ++number_;
  std::string_view text = input_.peek(2);
  std::size_t length = find_line_end(text);
  // Two bytes after the line tell CR from CRLF.
  while (length + 2 > text.size() && length <= kMaxLineBytes) {
    const std::size_t seen = text.size();
    text = input_.peek(std::max(2 * seen, kBlockBytes));
    if (text.size() == seen) break;
    length = find_line_end(text);
  }
  if (length > kMaxLineBytes) refuse(" is beyond kMaxLineBytes, ", kMaxLineBytes);

  const std::string_view after = text.substr(length);
  const bool is_crlf = after.starts_with("\r\n") && !ends_in_bare_cr_;
  ends_in_bare_cr_ = after.starts_with('\r') && !is_crlf;
  has_line_end_ = !after.empty();
  line_ = input_.take(length + (is_crlf ? 2 : has_line_end_ ? 1 : 0)).substr(0, length);
  return !text.empty();
}

bool LineReader::next() {
  words_.clear();
  while (next_of_any_kind()) {
    if (!trimmed(line_).empty()) return true;
  }
  return false;
}

bool LineReader::next_in_header() {
  if (input_.position() > kMaxHeaderBytes) {
    input_.refuse("the header is beyond kMaxHeaderBytes, ", kMaxHeaderBytes);
  }
  return next();
}

std::string_view LineReader::peek_lines(std::size_t bytes) {
  if (ends_in_bare_cr_) return {};
  const std::string_view text = input_.peek(bytes).substr(0, bytes);
  return text.substr(0, text.rfind('\n') + 1);
}

void LineReader::skip_lines(std::int64_t count, std::size_t bytes) {
  number_ += count;
  input_.take(bytes);
}

const std::vector<std::string_view>& LineReader::words() {
  if (!words_.empty()) return words_;
  for (const char *cursor = line_.data(), *end = cursor + line_.size(); cursor != end;) {
    const char* const word = cursor;
    while (cursor != end && !is_blank(*cursor)) ++cursor;
    if (cursor != word) words_.emplace_back(word, cursor);
    if (cursor != end) ++cursor;
  }
  return words_;
}

}  // namespace voxlace::io
