// scipy.sparse.save_npz writes the arrays "format", "shape" and "data", and each format's indices.

#include "io/compression.h"
#include "io/matrices/formats.h"
#include "io/npy.h"
#include "io/zip.h"
#include "voxlace/context.h"

namespace voxlace::io {
namespace {

class ScipyReader {
 public:
  explicit ScipyReader(const File& file) : file_(file), zip_(file) {}

  Triplets read() && {
    const std::string_view format = scipy_format(file_, format_name());
    const std::vector<std::int64_t> shape = integers("shape");
    if (shape.size() != 2 || shape[0] < 0 || shape[1] < 0)
      file_.refuse("its shape is not that of a matrix");
    const Array data = array("data", format == "bsr" ? 3 : format == "dia" ? 2 : 1);
    shape_ = {shape[0], shape[1]};
    check_capacity(file_, data.size());
    Triplets entries(shape_,
                     is_integer(data.dtype()) ? DType::float64 : accumulator_of(data.dtype()),
                     data.size());
    const Numbers values(data);

    if (format == "coo") read_coordinates(data.size(), values, entries);
    if (format == "csr" || format == "csc")
      read_blocks({data.rows(), 1, 1}, format == "csc", values, entries);
    if (format == "bsr") read_blocks(data.shape(), false, values, entries);
    if (format == "dia") read_diagonals(data.shape(), values, entries);
    return entries;
  }

 private:
  Input open(const std::string& name) {
    const ZipMember* const member = zip_.find(name + ".npy");
    if (member == nullptr)
      file_.refuse("not a SciPy sparse matrix: it has no array ", in_quotes(name));
    return zip_.open(*member);
  }

  /// It is stored as bytes or as UTF-32.
  std::string format_name() {
    Input input = open("format");
    const NpyType type = npy_type(input, read_npy_header(input).description);
    std::string name(input.take(type.size));
    std::erase(name, '\0');
    return name;
  }

  Array array(const std::string& name, int rank) {
    Input input = open(name);
    Array result = read_npy_array(input);
    if (result.rank() != rank) {
      file_.refuse(in_quotes(name), " must have ", rank, " axes, but its shape is ",
                   result.shape());
    }
    return result;
  }

  std::vector<std::int64_t> integers(const std::string& name, int rank = 1) {
    const Array values = array(name, rank);
    if (!is_integer(values.dtype()))
      file_.refuse(in_quotes(name), " must hold integers, not ", values.dtype());
    check_expansion(file_, values.size() * sizeof(std::int64_t));
    return integer_values(values);
  }

  void check_length(std::string_view name, std::size_t length, std::uint64_t needed) const {
    if (length != needed)
      file_.refuse(in_quotes(name), " needs ", needed, " values, but has ", length);
  }

  void check_index(std::string_view name, std::int64_t at, std::int64_t index,
                   std::int64_t size) const {
    if (index < 0 || index >= size)
      file_.refuse(name, '[', at, "] is ", index, ", but must be from 0 to below ", size);
  }

  void read_coordinates(std::size_t count, const Numbers& values, Triplets& entries) {
    std::vector<std::int64_t> indices;
    if (zip_.find("coords.npy") != nullptr) {
      indices = integers("coords", 2);
    } else {
      indices = integers("row");
      check_length("row", indices.size(), count);
      std::ranges::copy(integers("col"), std::back_inserter(indices));
    }
    check_length("row and col", indices.size(), 2 * count);
    for (std::size_t i = 0; i < count; ++i) {
      check_index("row", i, indices[i], shape_[0]);
      check_index("col", i, indices[count + i], shape_[1]);
      entries.add({indices[i], indices[count + i], values[i]});
    }
  }

  /// `data` is the number of blocks and their height and width, which are 1 in CSR and CSC.
  void read_blocks(const Shape& data, bool by_columns, const Numbers& values, Triplets& entries) {
    const std::int64_t height = data[1];
    const std::int64_t width = data[2];
    if (height == 0 || width == 0 || shape_[0] % height != 0 || shape_[1] % width != 0) {
      file_.refuse("blocks of ", height, " by ", width, " do not tile the matrix");
    }
    const std::int64_t lines = by_columns ? shape_[1] : shape_[0] / height;
    const std::int64_t across = by_columns ? shape_[0] : shape_[1] / width;
    const std::vector<std::int64_t> indptr = integers("indptr");
    const std::vector<std::int64_t> indices = integers("indices");
    check_length("indptr", indptr.size(), lines + std::uint64_t{1});
    check_length("indices", indices.size(), data[0]);
    if (indptr[0] != 0 || !std::ranges::is_sorted(indptr) || indptr.back() > data[0]) {
      file_.refuse("indptr must rise from 0 to at most ", data[0]);
    }
    std::int64_t next = 0;
    for (std::int64_t line = 0; line < lines; ++line) {
      for (std::int64_t i = indptr[line]; i < indptr[line + 1]; ++i) {
        check_index("indices", i, indices[i], across);
        const std::int64_t top = by_columns ? indices[i] : line * height;
        const std::int64_t left = by_columns ? line : indices[i] * width;
        for (std::int64_t row = top; row < top + height; ++row) {
          for (std::int64_t col = left; col < left + width; ++col)
            entries.add({row, col, values[next++]});
        }
      }
    }
  }

  /// Zeros only fill the diagonals out, so they are dropped, as SciPy drops them.
  void read_diagonals(const Shape& data, const Numbers& values, Triplets& entries) {
    const std::vector<std::int64_t> offsets = integers("offsets");
    check_length("offsets", offsets.size(), data[0]);
    for (std::size_t diagonal = 0; diagonal < offsets.size(); ++diagonal) {
      const std::int64_t offset = offsets[diagonal];
      for (std::int64_t col = 0; col < std::min(data[1], shape_[1]); ++col) {
        const std::complex<double> value = values[diagonal * data[1] + col];
        const bool is_inside = offset <= col && offset > col - shape_[0];
        if (is_inside && value != 0.0) entries.add({col - offset, col, value});
      }
    }
  }

  const File& file_;
  ZipReader zip_;
  Shape shape_;
};

}  // namespace

std::string_view scipy_format(const Origin& origin, std::string_view word) {
  constexpr std::string_view kFormats[] = {"csr", "csc", "coo", "bsr", "dia"};
  return kFormats[choose(origin, "format", word, kFormats)];
}

bool is_scipy_archive(const File& file) {
  const ZipReader zip(file);
  return zip.find("format.npy") != nullptr && zip.find("data.npy") != nullptr;
}

Triplets read_scipy(const File& file) { return ScipyReader(file).read(); }

}  // namespace voxlace::io
