#include "io/json.h"

#include <nlohmann/json.hpp>
#include <set>

#include "io/text.h"

namespace voxlace::io {

using nlohmann::json;

namespace {

/// A first pass, which refuses what the library's own parser would accept or build at any cost.
class Screen final : public json::json_sax_t {
 public:
  std::string fault;

  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& name) override {
    if (!keys_.back().insert(name).second) fault = "has the key " + in_quotes(name) + " twice";
    return fault.empty();
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const json::exception& /*error*/) override {
    fault = "is not valid JSON at byte " + std::to_string(position);
    return false;
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(std::int64_t /*value*/) override { return true; }
  bool number_unsigned(std::uint64_t /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(json::binary_t& /*value*/) override { return true; }

 private:
  bool open() {
    keys_.emplace_back();
    if (keys_.size() > kMaxNesting) {
      fault = "is nested beyond kMaxNesting, " + std::to_string(kMaxNesting);
    }
    return fault.empty();
  }

  bool close() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;
};

}  // namespace

struct JsonValue::Document {
  json root;
  std::string where;
};

JsonValue JsonValue::parse(std::string_view text, std::string_view where, std::string what) {
  Screen screen;
  if (!json::sax_parse(text, &screen)) fail<ValueError>(printable(where), what, ' ', screen.fault);
  const auto document = std::make_shared<Document>(Document{json::parse(text), printable(where)});
  return {document, document->root, std::move(what)};
}

const std::string& JsonValue::where() const { return document_->where; }

void JsonValue::require(bool holds, std::string_view kind) const {
  constexpr std::size_t kLongest = 40;
  if (!holds)
    refuse("must be ", kind, ", but is ", value_->dump(-1, ' ', true).substr(0, kLongest));
}

bool JsonValue::has(std::string_view key) const {
  require(value_->is_object(), "an object");
  return value_->contains(key);
}

JsonValue JsonValue::operator[](std::string_view key) const {
  if (!has(key)) refuse("has no ", in_quotes(key));
  return {document_, *value_->find(key), what_ + '.' + printable(key)};
}

std::vector<std::pair<std::string, JsonValue>> JsonValue::members() const {
  require(value_->is_object(), "an object");
  std::vector<std::pair<std::string, JsonValue>> result;
  for (const auto& member : value_->items())
    result.emplace_back(member.key(), (*this)[member.key()]);
  return result;
}

bool JsonValue::is_null() const { return value_->is_null(); }

bool JsonValue::is_list() const { return value_->is_array(); }

std::vector<JsonValue> JsonValue::items() const {
  constexpr std::size_t kLongestList = 1 << 17;
  require(is_list(), "a list");
  if (value_->size() > kLongestList) refuse("has more than ", kLongestList, " items");
  std::vector<JsonValue> result;
  for (const json& item : *value_) {
    result.push_back({document_, item, what_ + '[' + std::to_string(result.size()) + ']'});
  }
  return result;
}

std::vector<std::string> JsonValue::texts(std::string_view key) const {
  std::vector<std::string> result;
  if (!has(key)) return result;
  for (const JsonValue& item : (*this)[key].items()) result.push_back(item.text());
  return result;
}

std::string JsonValue::text() const {
  require(value_->is_string(), "text");
  return value_->get<std::string>();
}

bool JsonValue::is_text() const { return value_->is_string(); }

bool JsonValue::boolean() const {
  require(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

double JsonValue::number() const {
  require(value_->is_number(), "a number");
  return value_->get<double>();
}

std::int64_t JsonValue::integer(std::int64_t least, std::int64_t greatest) const {
  const bool is_int64 = value_->is_number_unsigned()
                            ? std::in_range<std::int64_t>(value_->get<std::uint64_t>())
                            : value_->is_number_integer();
  const std::int64_t value = is_int64 ? value_->get<std::int64_t>() : 0;
  if (!is_int64 || value < least || value > greatest) {
    require(false, "an integer from " + std::to_string(least) + " to " + std::to_string(greatest));
  }
  return value;
}

JsonValue JsonValue::called(std::string what) const {
  return {document_, *value_, std::move(what)};
}

std::string json_string(std::string_view text) { return json(as_utf8(text)).dump(); }

}  // namespace voxlace::io
