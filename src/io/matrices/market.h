#pragma once

#include "io/matrices/formats.h"

namespace voxlace::io {

/// The last three words of a Matrix Market file's first line.
struct MarketKind {
  enum class Field : std::uint8_t { real, complex, integer, pattern };
  enum class Symmetry : std::uint8_t { general, symmetric, skew, hermitian };

  MarketKind(const Origin& origin, std::string_view format_word, std::string_view field_word,
             std::string_view symmetry_word) {
    constexpr std::string_view kFormats[] = {"coordinate", "array"};
    constexpr std::string_view kFields[] = {"real", "complex", "integer", "pattern"};
    constexpr std::string_view kSymmetries[] = {"general", "symmetric", "skew-symmetric",
                                                "hermitian"};
    is_array = choose(origin, "format", format_word, kFormats) == 1;
    field = static_cast<Field>(choose(origin, "field", field_word, kFields));
    symmetry = static_cast<Symmetry>(choose(origin, "symmetry", symmetry_word, kSymmetries));
    if (is_array && field == Field::pattern) origin.refuse("an array cannot be a pattern");
  }

  [[nodiscard]] bool is_general() const { return symmetry == Symmetry::general; }

  void check_shape(const Origin& origin, std::int64_t rows, std::int64_t cols) const {
    if (is_general() || rows == cols) return;
    origin.refuse("a matrix with a symmetry is square, but this is ", rows, " by ", cols);
  }

  /// The value across the diagonal.
  [[nodiscard]] std::complex<double> mirrored(std::complex<double> value) const {
    return symmetry == Symmetry::skew        ? -value
           : symmetry == Symmetry::hermitian ? std::conj(value)
                                             : value;
  }

  /// Where the stored part of a column starts.
  [[nodiscard]] std::int64_t first_row(std::int64_t col) const {
    return is_general() ? 0 : symmetry == Symmetry::skew ? col + 1 : col;
  }

  bool is_array;
  Field field;
  Symmetry symmetry;
};

}  // namespace voxlace::io
