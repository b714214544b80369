#include "io/matrices/formats.h"

namespace voxlace::io {
namespace {

namespace fs = std::filesystem;

bool is_market(const fs::path& path) {
  const std::string extension = extension_of(extension_of(path) == ".gz" ? path.stem() : path);
  return extension == ".mtx" || extension == ".mm";
}

bool is_archive(const fs::path& path) { return extension_of(path) == ".npz"; }

void check_name(const Origin& origin) {
  if (is_market(origin.name) || is_archive(origin.name)) return;
  origin.refuse("matrix files end in .mtx, .mtx.gz, .mm or .npz, but the extension is ",
                in_quotes(extension_of(origin.name)));
}

Entries entries_of(const SparseMatrix& matrix) {
  if (matrix.device().is_cuda() || matrix.values().rank() != 1) {
    fail<ValueError>("write_matrix", "it takes one matrix on the host, but the values are ",
                     matrix.values().shape(), " on ", matrix.device());
  }
  Entries entries{matrix.shape()[0], matrix.shape()[1], accumulator_of(matrix.dtype())};
  entries.append(matrix.tocoo(Context()));
  entries.merge();
  return entries;
}

}  // namespace

int choose(const Origin& origin, std::string_view what, std::string_view word,
           std::span<const std::string_view> choices) {
  const auto found = std::ranges::find(choices, lowered(word));
  if (found == choices.end())
    origin.refuse("the ", what, " is ", in_quotes(word), ", not one of ", joined(choices));
  return static_cast<int>(found - choices.begin());
}

bool holds_matrix(const fs::path& path) {
  return is_market(path) || (is_archive(path) && is_scipy_archive(File(path)));
}

COO read_matrix(const fs::path& path, const ReadOptions& options) {
  return read_matrix(File(path), options);
}

COO read_matrix(const File& file, const ReadOptions& options) {
  check_name(file);
  return (is_archive(file.name) ? read_scipy(file) : read_market(file, options)).merged();
}

void write_matrix(const fs::path& path, const SparseMatrix& matrix, const MatrixOptions& options) {
  check_name({path.string()});
  Output output(path);
  if (is_archive(path)) {
    if (!options.field.empty() || !options.symmetry.empty()) {
      output.refuse("a field and a symmetry are for Matrix Market files");
    }
    const std::string own = matrix.pattern().format == sparse::Format::csr ? "csr" : "coo";
    write_scipy(output, entries_of(matrix), options.format.empty() ? own : options.format);
  } else {
    write_market(output, entries_of(matrix), options);
  }
  output.commit();
}

}  // namespace voxlace::io
