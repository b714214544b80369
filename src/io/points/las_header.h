#pragma once

#include <array>

#include "io/input.h"

// A LAS file is a header, variable-length records, the points, and extended records.

namespace voxlace::io {

/// The header as the file stores it. Versions before 1.5 end sooner.
struct LasBlock {
  std::array<char, 4> signature{'L', 'A', 'S', 'F'};
  std::uint16_t source_id = 0;
  std::uint16_t global_encoding = 0;
  std::array<char, 16> project_id{};
  std::uint8_t major_version = 1;
  std::uint8_t minor_version = 4;
  std::array<char, 32> system{};
  std::array<char, 32> software{};
  std::array<std::uint16_t, 2> day_and_year{};
  std::uint16_t header_size = 0;
  std::uint32_t points_at = 0;
  std::uint32_t record_count = 0;
  /// The point format, and in LAZ a high bit.
  std::uint8_t format = 0;
  std::uint16_t point_size = 0;
  std::uint32_t short_count = 0;
  std::array<std::uint32_t, 5> short_counts_by_return{};
  std::array<double, 3> scale{};
  std::array<double, 3> offset{};
  /// The greatest and the least of x, then of y and z.
  std::array<double, 6> bounds{};
  std::uint64_t waveforms_at = 0;
  std::uint64_t extended_records_at = 0;
  std::uint32_t extended_record_count = 0;
  std::uint64_t long_count = 0;
  std::array<std::uint64_t, 15> long_counts_by_return{};
  /// Both leave out times of 0.
  double latest_time = 0;
  double earliest_time = 0;
  std::uint16_t time_offset = 0;

  static constexpr int kNewestVersion = 5;
  static constexpr std::uint8_t kCompressed = 0x80;
  static constexpr std::uint8_t kFormatBits = 0x3f;

  [[nodiscard]] int point_format() const { return format & kFormatBits; }
  [[nodiscard]] std::uint64_t count() const { return long_count != 0 ? long_count : short_count; }
  /// The least `header_size` of this version.
  [[nodiscard]] std::uint16_t standard_size() const {
    return minor_version < 3 ? 227 : minor_version == 3 ? 235 : minor_version == 4 ? 375 : 393;
  }

  /// See `LasHeader::identity`.
  [[nodiscard]] std::string identity() const;
  void set_identity(std::string_view bytes);
};

/// Checks the signature, version, point format and scales.
[[nodiscard]] LasBlock read_las_block(const File& file);
[[nodiscard]] std::string format_las_block(const LasBlock& block);

/// Damage to the records costs only them, and adds a warning.
[[nodiscard]] std::vector<LasRecord> read_las_records(const File& file, const LasBlock& block,
                                                      std::vector<std::string>& warnings);
[[nodiscard]] std::string format_las_record(const Origin& origin, const LasRecord& record);

struct LasRecordKind {
  std::string_view user;
  std::uint16_t id;

  [[nodiscard]] bool operator()(const LasRecord& record) const {
    return record.user == user && record.id == id;
  }
};

inline constexpr LasRecordKind kExtraBytesRecord{"LASF_Spec", 4};
inline constexpr LasRecordKind kWaveformRecord{"LASF_Spec", 65535};
inline constexpr LasRecordKind kLaszipRecord{"laszip encoded", 22204};

/// Text in a field of fixed size, which zeros pad.
template <std::size_t kSize>
[[nodiscard]] std::array<char, kSize> padded(std::string_view text) {
  std::array<char, kSize> field{};
  text.copy(field.data(), kSize);
  return field;
}

[[nodiscard]] inline std::string unpadded(std::span<const char> field) {
  return {field.begin(), std::ranges::find(field, '\0')};
}

}  // namespace voxlace::io
