#pragma once

#include <memory>

#include "io/output.h"
#include "io/points/las_header.h"

// LAZ is LAS with its points compressed by LASzip, in chunks that stand alone. Everything but the
// points is read and written here as for LAS.

namespace voxlace::io {

/// The records that a LAS file would hold. Chunks are unpacked on several threads.
[[nodiscard]] Input decompressed_points(const File& file, const LasBlock& block,
                                        const LasRecord& laszip);

class LazCompressor {
 public:
  LazCompressor(Output& output, const LasBlock& block);
  ~LazCompressor();

  /// The header needs this among its records.
  [[nodiscard]] const LasRecord& record() const { return record_; }

  /// Once the header and its records are written.
  void start();
  void append(std::string_view records);
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
  LasRecord record_;
};

}  // namespace voxlace::io
