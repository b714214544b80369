#include "xla/call.h"

#include <algorithm>
#include <utility>

#include "io/text.h"

namespace voxlace::xla {

Call::Call(const Context& context, const NamedCall& call, std::span<const Array> results,
           bool is_rehearsal)
    : ctx(context),
      name_(call.name),
      unread_(call.arguments),
      operands_(call.operands),
      results_(results),
      is_rehearsal_(is_rehearsal) {}

std::string_view Call::next_word(std::string_view name) {
  if (unread_.empty()) fail<ValueError>(name_, "the arguments end before ", name);
  const std::string_view word = unread_.substr(0, unread_.find(' '));
  unread_.remove_prefix(std::min(word.size() + 1, unread_.size()));
  return word;
}

bool Call::skip(std::string_view word) {
  return unread_.substr(0, unread_.find(' ')) == word && next_word(word) == word;
}

bool Call::skip_absent() { return skip("-"); }

Array Call::array() {
  if (skip_absent()) return {};
  if (const auto word = next_word("an array"); word != "@" || operands_.empty())
    fail<TypeError>(name_, "needs an array, but got ", word);
  const Array& operand = operands_.front();
  operands_ = operands_.subspan(1);
  return operand;
}

std::int64_t Call::integer(std::string_view name) {
  const std::string_view word = next_word(name);
  const std::optional<std::int64_t> value = io::parse_integer(word);
  if (!value) fail<TypeError>(name, "needs an integer, but got ", word == "-" ? "None" : word);
  return *value;
}

std::int32_t Call::narrow_integer(std::string_view name) {
  const std::int64_t wide = integer(name);
  if (!std::in_range<std::int32_t>(wide)) fail<ValueError>(name, wide, " does not fit in int32");
  return static_cast<std::int32_t>(wide);
}

std::optional<std::int64_t> Call::optional_integer(std::string_view name) {
  return skip_absent() ? std::nullopt : std::optional(integer(name));
}

double Call::real(std::string_view name) {
  const std::string_view word = next_word(name);
  const std::optional<double> value = io::parse_real(word);
  if (!value) fail<TypeError>(name, "needs a number, but got ", word == "-" ? "None" : word);
  return *value;
}

Axes Call::axes(std::string_view name) {
  return list<Axes>([&] { return narrow_integer(name); });
}

PerAxis<double> Call::real_axes(std::string_view name) {
  return list<PerAxis<double>>([&] { return real(name); });
}

DType Call::dtype(std::string_view name) {
  const std::string_view word = next_word(name);
  for (int i = 0; i <= static_cast<int>(DType::complex128); ++i) {
    if (name_of(static_cast<DType>(i)) == word) return static_cast<DType>(i);
  }
  fail<TypeError>(name, "needs an element type, but got ", word);
}

std::size_t Call::position_among(std::string_view name, Spellings names) {
  const std::string_view word = next_word(name);
  const auto found = std::ranges::find(names, word);
  if (found != names.end()) return static_cast<std::size_t>(found - names.begin());
  fail<ValueError>(name, "must be one of ", io::joined(names), ", but is ", word);
}

const Array& Call::only_result() const {
  if (results_.size() != 1) fail<ValueError>(name_, "has one result, not ", results_.size());
  return results_.front();
}

void Call::give(std::vector<Array> arrays) const {
  if (is_rehearsal_) return;
  std::erase_if(arrays, [](const Array& array) { return !array.defined(); });
  if (!std::ranges::equal(arrays, results_, {}, &Array::size, &Array::size))
    fail<ValueError>(name_, "the arrays for its results are not of their number and sizes");

  const auto is_in_place = [&](std::size_t i) {
    return arrays[i].size() == 0 ||
           (arrays[i].address() == results_[i].address() && arrays[i].is_packed());
  };
  // One that was given another's place leaves it before that is written.
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (is_in_place(i) ||
        std::ranges::find(results_, arrays[i].address(), &Array::address) == results_.end())
      continue;
    const Array moved = ctx.empty(arrays[i].shape(), arrays[i].dtype());
    copy_into(ctx, arrays[i], moved);
    arrays[i] = moved;
  }
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (!is_in_place(i)) copy_into(ctx, arrays[i], results_[i].reshaped(arrays[i].shape()));
  }
}

}  // namespace voxlace::xla
