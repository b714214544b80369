#include "io/points/laszip.h"

#include <laszip_api.h>

#include <bytestreamout_array.hpp>
#include <integercompressor.hpp>
#include <utility>

namespace voxlace::io {
namespace {

// Offsets in a record of the wide formats.
constexpr std::size_t kReturnsAt = 14;
constexpr std::size_t kFlagsAt = 15;
constexpr std::size_t kClassAt = 16;
constexpr std::size_t kUserDataAt = 17;

}  // namespace

Laszip::Laszip(Origin origin, const LasBlock& block)
    : origin_(std::move(origin)),
      point_format_(block.point_format()),
      format_(las_format(origin_, point_format_)),
      point_size_(block.point_size) {
  laszip_POINTER handle = nullptr;
  if (laszip_create(&handle) != 0) throw std::bad_alloc();
  handle_.reset(handle, [](laszip_POINTER owned) {
    // Each fails harmlessly unless it has something to close.
    laszip_close_reader(owned);
    laszip_close_writer(owned);
    laszip_destroy(owned);
  });
  check(laszip_get_point_pointer(handle, &point_));
}

void Laszip::check(int status) const {
  if (status == 0) return;
  char* message = nullptr;
  laszip_get_error(handle_.get(), &message);
  origin_.refuse("its compressed points are damaged or cut off; LASzip failed at: ",
                 printable(message != nullptr ? message : "?"));
}

/// A `laszip_point` starts with a record of format 0, which the wide formats share up to the
/// intensity.
template <class Copy>
void Laszip::for_plain_parts(const Copy& copy) const {
  std::size_t offset = 0;
  const auto part = [&](bool is_there, void* member, std::size_t size) {
    if (is_there) copy(member, std::exchange(offset, offset + size), size);
  };
  laszip_point& point = *point_;
  part(true, &point, format_.is_wide ? kReturnsAt : offsetof(laszip_point, extended_scan_angle));
  if (format_.is_wide) offset = kUserDataAt;
  part(format_.is_wide, &point.user_data, sizeof point.user_data);
  part(format_.is_wide, &point.extended_scan_angle, sizeof point.extended_scan_angle);
  part(format_.is_wide, &point.point_source_ID, sizeof point.point_source_ID);
  part(format_.has_time, &point.gps_time, sizeof point.gps_time);
  part(format_.has_colour, point.rgb, format_.has_infrared ? 8 : 6);
  part(format_.has_waveform, point.wave_packet, sizeof point.wave_packet);
  part(offset < point_size_, point.extra_bytes, point_size_ - offset);
}

void Laszip::open_reader(std::istream& stream) {
  laszip_BOOL is_compressed = 0;
  check(laszip_open_reader_stream(handle_.get(), stream, &is_compressed));
}

void Laszip::seek(std::int64_t point) { check(laszip_seek_point(handle_.get(), point)); }

void Laszip::read(std::span<char> records) {
  const laszip_point& point = *point_;
  for (; !records.empty(); records = records.subspan(point_size_)) {
    check(laszip_read_point(handle_.get()));
    for_plain_parts([&](const void* member, std::size_t offset, std::size_t size) {
      std::memcpy(&records[offset], member, size);
    });
    if (!format_.is_wide) continue;
    records[kReturnsAt] =
        static_cast<char>(point.extended_return_number | point.extended_number_of_returns << 4);
    records[kFlagsAt] = static_cast<char>(
        point.extended_classification_flags | point.extended_scanner_channel << 4 |
        point.scan_direction_flag << 6 | point.edge_of_flight_line << 7);
    records[kClassAt] = static_cast<char>(point.extended_classification);
  }
}

void Laszip::describe_points(std::uint32_t chunk_points) {
  check(laszip_request_native_extension(handle_.get(), 1));
  check(laszip_set_point_type_and_size(handle_.get(), point_format_, point_size_));
  check(laszip_set_chunk_size(handle_.get(), chunk_points));
}

std::string Laszip::writer_record(std::uint32_t chunk_points) {
  describe_points(chunk_points);
  laszip_U8* bytes = nullptr;
  laszip_U32 size = 0;
  check(laszip_create_laszip_vlr(handle_.get(), &bytes, &size));
  constexpr std::size_t kRecordHeadBytes = 54;
  return {bytes + kRecordHeadBytes, bytes + size};
}

std::string Laszip::compress_chunk(std::string_view records, std::uint32_t chunk_points) && {
  describe_points(chunk_points);
  check(laszip_open_writer_stream(handle_.get(), written_, /*compress=*/1,
                                  /*do_not_write_header=*/1));
  write(records);
  check(laszip_close_writer(handle_.get()));
  // The chunk lies between the place of a table and that table.
  const auto table_at = value_at<std::uint64_t>(written_.view(), 0);
  return std::string(written_.view().substr(sizeof table_at, table_at - sizeof table_at));
}

void Laszip::write(std::string_view records) {
  laszip_point& point = *point_;
  for (; !records.empty(); records.remove_prefix(point_size_)) {
    for_plain_parts([&](void* member, std::size_t offset, std::size_t size) {
      std::memcpy(member, &records[offset], size);
    });
    if (format_.is_wide) {
      const auto returns = static_cast<std::uint8_t>(records[kReturnsAt]);
      const auto flags = static_cast<std::uint8_t>(records[kFlagsAt]);
      point.extended_point_type = 1;
      point.extended_return_number = returns;
      point.extended_number_of_returns = returns >> 4;
      point.extended_classification_flags = flags;
      point.extended_scanner_channel = flags >> 4;
      point.scan_direction_flag = flags >> 6;
      point.edge_of_flight_line = flags >> 7;
      point.extended_classification = records[kClassAt];
      // LASzip insists that the narrow members agree, as far as the values fit.
      point.classification = point.extended_classification < 32 ? point.extended_classification : 0;
      point.synthetic_flag = flags;
      point.keypoint_flag = flags >> 1;
      point.withheld_flag = flags >> 2;
    }
    check(laszip_write_point(handle_.get()));
  }
}

/// LASzip's interface writes a table only for chunks that one writer packed in turn.
std::string format_chunk_table(std::span<const std::uint32_t> sizes) {
  constexpr std::uint32_t kVersion = 0;
  std::string table = pack(kVersion, static_cast<std::uint32_t>(sizes.size()));
  if (sizes.empty()) return table;
  ByteStreamOutArrayLE coded;
  ArithmeticEncoder encoder;
  encoder.init(&coded);
  IntegerCompressor integers(&encoder, /*bits=*/32, /*contexts=*/2);
  integers.initCompressor();
  std::uint32_t previous = 0;
  for (const std::uint32_t size : sizes)
    integers.compress(std::exchange(previous, size), size, /*context=*/1);
  encoder.done();
  return table.append(reinterpret_cast<const char*>(coded.getData()), coded.getSize());
}

}  // namespace voxlace::io
