#include "tiling/scratch_rows.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "core/parallel.h"
#include "io/descriptor.h"
#include "io/files.h"
#include "voxlace/context.h"

namespace voxlace::tiling {
namespace {

int open_nameless(const std::filesystem::path& folder) {
#ifdef O_TMPFILE
  const int nameless = open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (nameless >= 0) return nameless;
#endif
  std::string name = folder / ".voxlace-XXXXXX";
  const int named = mkostemp(name.data(), O_CLOEXEC);
  if (named >= 0) unlink(name.c_str());
  return named;
}

std::int64_t row_bytes(const Array& values) {
  return size_of(values.dtype()) * (values.rank() > 1 ? values.cols() : 1);
}

Array rows_like(Shape shape, DType dtype, std::int64_t count) {
  shape[0] = count;
  return Context().empty(shape, dtype);
}

std::int64_t count_of(std::span<const Rows> parts) {
  std::int64_t count = 0;
  for (const Rows& rows : parts) count += rows.count();
  return count;
}

}  // namespace

ScratchRows::ScratchRows(const std::filesystem::path& beside, const Array& like)
    : name_(beside.string()), shape_(like.shape()), dtype_(like.dtype()) {
  const int descriptor = open_nameless(beside.has_parent_path() ? beside.parent_path() : ".");
  if (descriptor < 0) io::fail_to_be("written", name_);
  descriptor_ = io::shared_descriptor(descriptor);
}

template <class Transfer>
void ScratchRows::transfer(std::span<const Rows> parts, const Array& values,
                           const Transfer& call) const {
  char* bytes = static_cast<char*>(values.address());
  for (const Rows& rows : parts) {
    const std::int64_t end = rows.end * row_bytes(values);
    for (std::int64_t offset = rows.begin * row_bytes(values); offset < end;) {
      const ssize_t count = call(*descriptor_, bytes, end - offset, offset);
      if (count < 0 && errno == EINTR) continue;
      if (count == 0) errno = EIO;
      if (count <= 0) io::fail_to_be("written", name_);
      bytes += count;
      offset += count;
    }
  }
}

Array ScratchRows::read(std::span<const Rows> parts) const {
  Array values = rows_like(shape_, dtype_, count_of(parts));
  transfer(parts, values, pread);
  return values;
}

void ScratchRows::write(std::span<const Rows> parts, const Array& values) const {
  Shape shape = shape_;
  shape[0] = count_of(parts);
  if (values.shape() != shape || values.device().is_cuda()) {
    fail<ValueError>("tile", "needs a host array of shape ", shape, ", but has ", values.shape(),
                     " on ", values.device());
  }
  transfer(parts, packed(Context(), values, dtype_), pwrite);
}

Array take_rows(const Array& values, std::span<const std::int32_t> order) {
  Array taken = rows_like(values.shape(), values.dtype(), std::ssize(order));
  const std::int64_t size = row_bytes(values);
  parallel_for(taken.rows(), std::int64_t{1} << 16, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      std::memcpy(static_cast<char*>(taken.address()) + row * size,
                  static_cast<const char*>(values.address()) + order[row] * size, size);
    }
  });
  return taken;
}

Array concatenated(std::span<const Array> parts) {
  std::vector<std::int64_t> starts{0};
  for (const Array& part : parts) starts.push_back(starts.back() + part.rows());
  Array whole = rows_like(parts[0].shape(), parts[0].dtype(), starts.back());
  parallel_tasks(std::ssize(parts), get_num_threads(), [&](std::int64_t i, int /*thread*/) {
    std::ranges::copy(io::bytes_of(parts[i]),
                      static_cast<char*>(whole.address()) + starts[i] * row_bytes(whole));
  });
  return whole;
}

}  // namespace voxlace::tiling
