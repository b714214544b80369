#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "voxlace/error.h"

namespace voxlace::io {

/// Levels of lists and objects in a file's JSON.
inline constexpr int kMaxNesting = 16;

/// A value in JSON that came from a file. Reading it as what it is not throws a ValueError that
/// names the file and the path to the value.
class JsonValue {
 public:
  /// `where` names the file, and `what` the text's place in it.
  [[nodiscard]] static JsonValue parse(std::string_view text, std::string_view where,
                                       std::string what);

  [[nodiscard]] bool has(std::string_view key) const;
  [[nodiscard]] JsonValue operator[](std::string_view key) const;
  [[nodiscard]] std::vector<std::pair<std::string, JsonValue>> members() const;

  [[nodiscard]] bool is_null() const;
  [[nodiscard]] bool is_list() const;
  [[nodiscard]] std::vector<JsonValue> items() const;
  /// The texts of the list at `key`; none if it is absent.
  [[nodiscard]] std::vector<std::string> texts(std::string_view key) const;

  [[nodiscard]] std::string text() const;
  [[nodiscard]] bool is_text() const;
  [[nodiscard]] bool boolean() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] std::int64_t integer(std::int64_t least, std::int64_t greatest) const;

  /// The same value, which messages call `what`.
  [[nodiscard]] JsonValue called(std::string what) const;

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail<ValueError>(where(), what_, ' ', parts...);
  }

 private:
  struct Document;

  JsonValue(std::shared_ptr<const Document> document, const nlohmann::json& value, std::string what)
      : document_(std::move(document)), value_(&value), what_(std::move(what)) {}

  [[nodiscard]] const std::string& where() const;
  void require(bool holds, std::string_view kind) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  std::string what_;
};

/// `text` as a JSON string, in quotes.
[[nodiscard]] std::string json_string(std::string_view text);

}  // namespace voxlace::io
