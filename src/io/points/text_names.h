#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// The names of a text file's columns.

namespace voxlace::io {

/// Whether the line starts with #, // or %.
[[nodiscard]] bool is_comment(std::string_view line);

/// The names in a header line, which may be a comment.
[[nodiscard]] std::vector<std::string> header_names(std::string_view line, char separator);

/// `names` with the coordinates' changed to x, y and z, if all three are there. They may be spelled
/// as in "X (m)", "pos_x", "Easting" or "Points:0".
[[nodiscard]] std::optional<std::vector<std::string>> with_axes(std::vector<std::string> names);

/// Whether a line with a word for each column, but without x, y and z, may be a header. If not, it
/// is a title.
[[nodiscard]] bool may_be_header(std::span<const std::string> words);

/// What the columns of a PTS file are by custom; none if there is no custom for that width.
[[nodiscard]] std::vector<std::string> pts_names(std::size_t width);

}  // namespace voxlace::io
