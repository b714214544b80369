#include <map>
#include <numeric>

#include "io/matrices/formats.h"
#include "io/npy.h"
#include "io/zip.h"
#include "voxlace/context.h"

namespace voxlace::io {
namespace {

using Entry = Entries::Entry;

void add_array(ZipWriter& zip, const std::string& name, const Array& array) {
  const auto pull = [array, done = std::size_t{0}](std::span<char> target) mutable {
    const std::size_t count = bytes_of(array).copy(target.data(), target.size(), done);
    done += count;
    return count;
  };
  zip.add(name + ".npy", format_npy_header(npy_description(array.dtype()), array.shape()),
          {name, array.bytes(), pull});
}

void add_rows(ZipWriter& zip, const Origin& origin, const Entries& entries) {
  std::vector<std::int64_t> indptr(checked_entries(origin, entries.rows) + 1);
  for (const Entry& entry : entries.list) ++indptr[entry.row + 1];
  std::partial_sum(indptr.begin(), indptr.end(), indptr.begin());
  add_array(zip, "indptr", entries.as_indices(indptr));
  add_array(zip, "indices", entries.indices(&Entry::col));
}

/// Returns the values: a row for each diagonal, with a place for each column.
Array add_diagonals(ZipWriter& zip, const Origin& origin, const Entries& entries) {
  std::map<std::int64_t, std::int64_t> places;
  std::vector<std::int64_t> offsets;
  for (const Entry& entry : entries.list) {
    if (places.emplace(entry.col - entry.row, offsets.size()).second)
      offsets.push_back(entry.col - entry.row);
  }
  add_array(zip, "offsets", entries.as_indices(offsets));
  Entries cells{.dtype = entries.dtype};
  cells.list.resize(checked_entries(origin, std::ssize(offsets), entries.cols));
  for (const auto& [row, col, value] : entries.list)
    cells.list[places[col - row] * entries.cols + col].value = value;
  return cells.values().reshaped({std::ssize(offsets), entries.cols});
}

}  // namespace

void write_scipy(Output& output, Entries entries, std::string_view format) {
  format = scipy_format(output, format);
  ZipWriter zip(output, ZipWriter::Method::deflate);
  zip.add("format.npy", format_npy_header("'|S3'", {}),
          Input(File(output.name, std::string(format))));
  const std::int64_t shape[] = {entries.rows, entries.cols};
  add_array(zip, "shape", Array::borrow(shape, {2}));

  if (format == "csc") entries.transpose();
  Array data = format == "dia" ? add_diagonals(zip, output, entries) : entries.values();
  if (format == "coo") {
    add_array(zip, "row", entries.indices(&Entry::row));
    add_array(zip, "col", entries.indices(&Entry::col));
  } else if (format != "dia") {
    add_rows(zip, output, entries);
  }
  add_array(zip, "data", format == "bsr" ? data.reshaped({data.rows(), 1, 1}) : data);
  zip.finish();
}

}  // namespace voxlace::io
