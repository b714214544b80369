#pragma once

#include <iosfwd>
#include <memory>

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
  [[nodiscard]] std::string writer_record();
  /// The stream gets the points alone, and outlives this.
  void open_writer(std::ostream& stream);
  void write(std::string_view records);
  void close_writer();

 private:
  void check(int status) const;
  /// Calls `copy(member, offset, size)` for each part of a record that LASzip keeps as it is.
  template <class Copy>
  void for_plain_parts(const Copy& copy) const;

  Origin origin_;
  int point_format_;
  LasFormat format_;
  std::size_t point_size_;
  std::shared_ptr<void> handle_;
  laszip_point* point_ = nullptr;
};

}  // namespace voxlace::io
