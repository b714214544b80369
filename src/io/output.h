#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "io/input.h"

namespace voxlace::io {

/// A file that appears whole on `commit`, or not at all. Where the file system allows, it has no
/// name until then, so that even a killed process leaves nothing behind.
class Output : public Origin {
 public:
  explicit Output(const std::filesystem::path& path);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  void append(std::string_view bytes) { write_at(size_, bytes); }
  void write_at(std::uint64_t offset, std::string_view bytes);
  [[nodiscard]] std::uint64_t size() const { return size_; }
  /// What has been written so far.
  [[nodiscard]] File contents() const;

  void commit();

 private:
  /// Finds a name beside the target for which `create` succeeds, and says whether there is one.
  bool name_temporary(const std::function<bool(const char*)>& create);

  std::filesystem::path target_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
  std::uint64_t size_ = 0;
};

}  // namespace voxlace::io
