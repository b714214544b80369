#pragma once

#include <string>
#include <vector>

#include "io/output.h"
#include "io/points/las_header.h"

// LAZ is LAS with its points compressed by LASzip, in chunks that stand alone. Everything but the
// points is read and written here as for LAS.

namespace voxlace::io {

/// The most bytes of records that all threads together hold.
inline constexpr std::uint64_t kMostLazBytesAtOnce = std::uint64_t{1} << 26;

/// The records that a LAS file would hold. Chunks are unpacked on several threads.
[[nodiscard]] Input decompressed_points(const File& file, const LasBlock& block,
                                        const LasRecord& laszip);

/// Packs chunks on several threads. The file does not depend on their number.
class LazCompressor {
 public:
  LazCompressor(Output& output, const LasBlock& block);

  /// The header needs this among its records.
  [[nodiscard]] const LasRecord& record() const { return record_; }

  /// Once the header and its records are written.
  void start();
  void append(std::string_view records);
  void finish();

 private:
  void compress_waiting();

  Output& output_;
  LasBlock block_;
  std::size_t chunk_points_;
  LasRecord record_;
  std::uint64_t points_at_ = 0;
  /// The records of a chunk for each thread.
  std::vector<std::string> waiting_;
  std::vector<std::uint32_t> chunk_sizes_;
};

}  // namespace voxlace::io
