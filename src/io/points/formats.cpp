#include "io/points/formats.h"

namespace voxlace::io {
namespace {

using enum Encoding;

constexpr PointFormat kFormats[] = {
    {".npy", decode_npy, encode_npy, binary, binary, ResultForm::alone},
    {".ply", decode_ply, encode_ply, binary, text},
    {".pcd", decode_pcd, encode_pcd, binary, compressed},
    {".las", decode_las, encode_las, binary, binary, ResultForm::field_and_class},
    {".laz", decode_las, encode_las, compressed, compressed, ResultForm::field_and_class},
    {".npz", decode_npz, encode_npz},
    {".bin", decode_raw, encode_raw},
    {".csv", decode_text, encode_text, text},
    {".tsv", decode_text, encode_text, text},
    {".xyz", decode_text, encode_text, text},
    {".txt", decode_text, encode_text, text},
    {".asc", decode_text, encode_text, text},
    {".pts", decode_text, encode_text, text},
};

}  // namespace

std::vector<std::string_view> writable_point_formats() {
  std::vector<std::string_view> extensions;
  for (const PointFormat& format : kFormats) extensions.push_back(format.extension);
  return extensions;
}

const PointFormat& point_format_of(const Origin& origin) {
  const std::string extension = extension_of(origin.name);
  const auto* const format = std::ranges::find(kFormats, extension, &PointFormat::extension);
  if (format == std::end(kFormats)) {
    origin.refuse("point files end in ", joined(writable_point_formats()),
                  ", but the extension is ", in_quotes(extension));
  }
  return *format;
}

}  // namespace voxlace::io
