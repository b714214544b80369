#pragma once

#include "io/points/text_sample.h"

// Without a header that names them, a table's first three columns of numbers, from column `x`, are
// taken for x, y and z. The checks here refuse a table that gives a reason to doubt that.

namespace voxlace::io {

inline constexpr std::string_view kNameThem =
    "; name the columns with --fields, as in --fields id,x,y,z, or --fields id,y,x,z if the "
    "northing comes first";

/// pandas numbers the columns that have no names. Makes such a first row the table's header. If it
/// could also be a point, it is one when the user has named the columns, and else refused.
void take_numbered_header(const Origin& origin, TextTable& table, bool has_given_names);

/// Surveyors' files and data frames open each row with its number. A fourth column must follow.
void check_for_point_numbers(const Origin& origin, const TextTable& table, std::size_t x);

/// Commas may both separate the cells and stand inside numbers. A fourth column must follow.
void check_for_cut_numbers(const Origin& origin, const TextTable& table, std::size_t x);

/// A comment above the rows may be a header that was not understood.
void check_for_header_in_comment(const Origin& origin, const TextTable& table,
                                 const SampleLine& above, std::size_t x);

}  // namespace voxlace::io
