#pragma once

#include <memory>

#include "io/points/decoder.h"
#include "io/points/encoder.h"

// The one table of point formats, and each format's two functions.

namespace voxlace::io {

using OpenDecoder = std::unique_ptr<Decoder>(const File& file, const ReadOptions& options);
using OpenEncoder = std::unique_ptr<Encoder>(const Plan& plan);

OpenDecoder decode_las, decode_npy, decode_npz, decode_pcd, decode_ply, decode_raw, decode_text;
OpenEncoder encode_las, encode_npy, encode_npz, encode_pcd, encode_ply, encode_raw, encode_text;

/// How a format holds a network's result.
enum class ResultForm : std::uint8_t { field, field_and_class, alone };

struct PointFormat {
  std::string_view extension;
  OpenDecoder* decode;
  OpenEncoder* encode;
  /// It has the encodings from the one to the other, and writes the first unless asked.
  Encoding first_encoding = Encoding::binary;
  Encoding last_encoding = first_encoding;
  ResultForm result = ResultForm::field;
};

/// Throws if the name's extension is not that of a point format.
[[nodiscard]] const PointFormat& point_format_of(const Origin& origin);

}  // namespace voxlace::io
