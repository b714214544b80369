#pragma once

#include "io/points/records.h"

namespace voxlace::io {

/// One attribute in the extra bytes that follow a point's standard fields.
struct ExtraBytes {
  /// Its entry in the record that describes them all.
  std::string descriptor;
  /// One column, or several for an array.
  RecordLayout layout;
};

/// The attributes that the header describes, up to any of an unknown type. Their names join
/// `taken`.
[[nodiscard]] std::vector<ExtraBytes> described_extra_bytes(const LasHeader& header,
                                                            std::set<std::string>& taken);

/// An attribute for one value; its name is cut to fit, and joins `taken`.
[[nodiscard]] ExtraBytes new_extra_bytes(const std::string& name, DType dtype,
                                         std::set<std::string>& taken);

/// A descriptor may state its attribute's least and greatest value, which must be those of the
/// file.
class ExtraBytesRanges {
 public:
  /// The extra bytes start at `offset` in a record.
  ExtraBytesRanges(const LasHeader& header, std::size_t offset);

  void add(std::string_view records, std::size_t record_size);
  /// The data of the header's record, with the ranges of what was added.
  [[nodiscard]] std::string descriptors() const;

 private:
  struct Range {
    Column column;
    std::size_t descriptor_at;
    /// Among the values of an array.
    std::size_t index;
    /// As the descriptor holds them.
    std::uint64_t least = 0;
    std::uint64_t greatest = 0;
    bool is_empty = true;
  };

  std::string descriptors_;
  std::vector<Range> ranges_;
};

}  // namespace voxlace::io
