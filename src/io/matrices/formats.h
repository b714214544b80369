#pragma once

#include "io/matrices/entries.h"
#include "io/output.h"
#include "voxlace/matrix_io.h"

// Readers give entries in any order, and writers take merged ones.

namespace voxlace::io {

[[nodiscard]] Triplets read_market(const File& file, const ReadOptions& options);
void write_market(Output& output, Entries entries, const MatrixOptions& options);

/// `word` in lower case, if SciPy saves a format of that name.
[[nodiscard]] std::string_view scipy_format(const Origin& origin, std::string_view word);
[[nodiscard]] bool is_scipy_archive(const File& file);
[[nodiscard]] Triplets read_scipy(const File& file);
void write_scipy(Output& output, Entries entries, std::string_view format);

/// The position of `word`, in any case, among `choices`. `what` says what it is a word for.
[[nodiscard]] int choose(const Origin& origin, std::string_view what, std::string_view word,
                         std::span<const std::string_view> choices);

}  // namespace voxlace::io
