#include "io/files.h"

#include <cerrno>
#include <system_error>

#include "io/input.h"
#include "io/output.h"

namespace voxlace::io {

namespace fs = std::filesystem;

void fail_to_be(std::string_view action, std::string_view name) {
  const std::error_code cause(errno, std::generic_category());
  fail<FileError>(printable(name), "cannot be ", action, ": ", cause.message());
}

std::string extension_of(const fs::path& path) { return lowered(path.extension().string()); }

std::string read_file(const fs::path& path) {
  const File file(path);
  return file.read(0, file.size());
}

void write_file(const fs::path& path, std::string_view bytes) {
  Output output(path);
  output.append(bytes);
  output.commit();
}

}  // namespace voxlace::io
