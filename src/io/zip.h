#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "io/output.h"

// The archives of NumPy's .npz, through libzip, with this library's files, limits and errors.

namespace voxlace::io {

class ZipArchive;

struct ZipMember {
  std::string name;
  std::uint64_t index = 0;
};

class ZipReader {
 public:
  explicit ZipReader(File file);

  [[nodiscard]] const std::vector<ZipMember>& members() const { return members_; }
  /// The member of that name, or null.
  [[nodiscard]] const ZipMember* find(std::string_view name) const;
  /// Its checksum is compared when its last byte is read. All that are opened count together
  /// towards kMaxExpansion, and only one thread at a time may read them.
  [[nodiscard]] Input open(const ZipMember& member);

 private:
  File file_;
  std::shared_ptr<ZipArchive> archive_;
  std::vector<ZipMember> members_;
  std::uint64_t opened_bytes_ = 0;
};

class ZipWriter {
 public:
  enum class Method : std::uint8_t { store, deflate };

  ZipWriter(Output& output, Method method);

  /// A member of `head` and then all of `body`, whose size is exact. Only `finish` reads it.
  void add(const std::string& name, std::string head, Input body);
  void finish();

 private:
  Output& output_;
  Method method_;
  std::shared_ptr<ZipArchive> archive_;
};

}  // namespace voxlace::io
