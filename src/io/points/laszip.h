#pragma once

#include <memory>
#include <sstream>

#include "io/points/las_header.h"
#include "io/points/las_layout.h"

struct laszip_point;

namespace voxlace::io {

/// One reader or writer of the LASzip library.
class Laszip {
 public:
  Laszip(Origin origin, const LasBlock& block);

  /// The stream holds a whole LAZ file, and outlives this.
  void open_reader(std::istream& stream);
  void seek(std::int64_t point);
  /// Fills `records` with the next points, as a LAS file stores them.
  void read(std::span<char> records);

  /// The data of the record that tells readers how the points are compressed.
  [[nodiscard]] std::string writer_record(std::uint32_t chunk_points);
  /// One chunk of such a file, from at least one record and at most `chunk_points`.
  [[nodiscard]] std::string compress_chunk(std::string_view records, std::uint32_t chunk_points) &&;

 private:
  void describe_points(std::uint32_t chunk_points);
  void write(std::string_view records);
  void check(int status) const;
  /// Calls `copy(member, offset, size)` for each part of a record that LASzip keeps as it is.
  template <class Copy>
  void for_plain_parts(const Copy& copy) const;

  Origin origin_;
  int point_format_;
  LasFormat format_;
  std::size_t point_size_;
  /// Closing the handle may still write to it.
  std::ostringstream written_;
  std::shared_ptr<void> handle_;
  laszip_point* point_ = nullptr;
};

/// The table that follows chunks of these sizes in bytes, which have a fixed number of points.
[[nodiscard]] std::string format_chunk_table(std::span<const std::uint32_t> sizes);

}  // namespace voxlace::io
