#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "io/output.h"

struct z_stream_s;

namespace voxlace::io {

/// Throws if `file` would unpack to more than kMaxExpansion allows.
void check_expansion(const File& file, std::uint64_t unpacked_bytes);

/// The most that deflate can pack into one byte.
inline constexpr std::uint64_t kBestDeflateRatio = 1032;

/// On numbers, higher levels take several times as long to save a tenth.
inline constexpr int kDeflateLevel = 1;

/// The contents of `file`, unpacked as they are read if it is gzipped.
[[nodiscard]] Input gunzipped(const File& file);

[[nodiscard]] std::uint32_t crc32_of(std::string_view bytes, std::uint32_t before = 0);

/// Appends a gzip stream to a file.
class Deflater {
 public:
  explicit Deflater(Output& output);
  void append(std::string_view bytes);
  void finish();

 private:
  void run(int flush);

  Output& output_;
  std::shared_ptr<z_stream_s> stream_;
};

/// `packed` must hold exactly `size` bytes.
[[nodiscard]] std::string lzf_unpacked(const Origin& origin, std::string_view packed,
                                       std::uint32_t size);
/// `bytes` is under 2 GiB.
[[nodiscard]] std::string lzf_packed(std::string_view bytes);

}  // namespace voxlace::io
