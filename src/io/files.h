#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <string>
#include <string_view>

#include "io/text.h"
#include "voxlace/io.h"

namespace voxlace::io {

static_assert(std::endian::native == std::endian::little, "files are written as memory holds them");

/// A file's contents, and the name that messages give it.
struct Source {
  std::string_view name;
  std::string_view bytes;

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail<ValueError>(printable(name), parts...);
  }
};

/// Throws a FileError with the cause that `errno` gives. `action` is "read" or "written".
[[noreturn]] void fail_to_be(std::string_view action, std::string_view name);

/// The whole file, which is not empty.
[[nodiscard]] std::string read_file(const std::filesystem::path& path);

[[nodiscard]] TensorFile parse_tensors(const Source& source);

/// A safetensors file with its header padded, so that the data is aligned.
[[nodiscard]] std::string format_tensors(const TensorFile& file);

[[nodiscard]] inline std::string_view bytes_of(const Array& packed_array) {
  return {static_cast<const char*>(packed_array.address()), packed_array.bytes()};
}

/// The values' bytes, one after another with no padding.
template <class... Values>
[[nodiscard]] std::string pack(const Values&... values) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  return bytes;
}

/// The reverse of `pack`. Values for which `bytes` is too short are left as they are.
template <class... Values>
void unpack(std::string_view bytes, Values&... values) {
  const auto take = [&](auto& value) {
    if (bytes.size() >= sizeof value) std::memcpy(&value, bytes.data(), sizeof value);
    bytes.remove_prefix(std::min(bytes.size(), sizeof value));
  };
  (take(values), ...);
}

/// The value at `offset`, or zero if `bytes` ends before it does.
template <class T>
[[nodiscard]] T value_at(std::string_view bytes, std::size_t offset) {
  T value{};
  unpack(bytes.substr(std::min(offset, bytes.size())), value);
  return value;
}

}  // namespace voxlace::io
