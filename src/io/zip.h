#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "io/output.h"

// As much of the zip format as NumPy's .npz uses: stored and deflated members, of any size.

namespace voxlace::io {

struct ZipMember {
  std::string name;
  /// Of the member's own header.
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t packed_size = 0;
  std::uint32_t crc = 0;
  std::uint16_t method = 0;
};

class ZipReader {
 public:
  explicit ZipReader(File file);

  [[nodiscard]] const std::vector<ZipMember>& members() const { return members_; }
  /// The member of that name, or null.
  [[nodiscard]] const ZipMember* find(std::string_view name) const;
  /// Its checksum is compared when its last byte is read. All that are opened count together
  /// towards kMaxExpansion.
  [[nodiscard]] Input open(const ZipMember& member);

 private:
  File file_;
  std::vector<ZipMember> members_;
  std::uint64_t opened_bytes_ = 0;
};

class ZipWriter {
 public:
  explicit ZipWriter(Output& output) : output_(output) {}

  /// Adds a deflated member, whole.
  void add(std::string name, std::initializer_list<std::string_view> parts);

  /// Sets aside room for a stored member, and returns the index by which `append` fills it.
  std::size_t reserve(std::string name, std::uint64_t size);
  void append(std::size_t index, std::string_view bytes);

  void finish();

 private:
  /// Returns where the member's data starts.
  std::uint64_t start(std::string name);

  Output& output_;
  std::vector<ZipMember> members_;
  std::uint64_t end_ = 0;
};

}  // namespace voxlace::io
