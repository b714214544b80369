#include "io/zip.h"

#include <zip.h>

#include <exception>
#include <list>
#include <utility>

#include "io/compression.h"

namespace voxlace::io {

/// A `zip_t`, and the callbacks through which it reads and writes.
class ZipArchive {
 public:
  using Source = std::function<zip_int64_t(zip_source_cmd_t, std::span<char>)>;

  ZipArchive(Origin origin, Source bytes, int flags) : origin_(std::move(origin)) {
    zip_error_t error{};
    const auto file = source(std::move(bytes));
    handle_.reset(zip_open_from_source(file.get(), flags, &error));
    if (!handle_) {
      refuse("not an .npz file, or it is damaged or cut off", error);
    }
    zip_source_keep(file.get());
  }

  [[nodiscard]] zip_t* get() const { return handle_.get(); }

  [[nodiscard]] std::shared_ptr<zip_source_t> source(Source answer) {
    Callback& callback = callbacks_.emplace_back(Callback{std::move(answer), thrown_});
    zip_source_t* const made = zip_source_function_create(call, &callback, nullptr);
    if (made == nullptr) throw std::bad_alloc();
    return {made, zip_source_free};
  }

  void close() {
    if (zip_close(get()) != 0) refuse("the archive cannot be written", *zip_get_error(get()));
    std::ignore = handle_.release();
  }

  /// Throws what a callback threw, or else `what` with libzip's reason.
  [[noreturn]] void refuse(std::string_view what, const zip_error_t& error) const {
    if (thrown_) std::rethrow_exception(thrown_);
    if (zip_error_code_zip(&error) == ZIP_ER_MEMORY) throw std::bad_alloc();
    zip_error_t copy{};
    zip_error_set(&copy, zip_error_code_zip(&error), zip_error_code_system(&error));
    const std::string reason = zip_error_strerror(&copy);
    zip_error_fini(&copy);
    origin_.refuse(what, " (", reason, ')');
  }

 private:
  struct Callback {
    Source answer;
    std::exception_ptr& thrown;
  };

  /// No exception may pass through libzip, so it is kept for `refuse`. A callback that fails
  /// without one was asked to seek past the end.
  static zip_int64_t call(void* state, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    const Callback& callback = *static_cast<Callback*>(state);
    if (command == ZIP_SOURCE_ERROR) {
      const zip_error_t error{.zip_err = ZIP_ER_INCONS, .sys_err = 0, .str = nullptr};
      return zip_error_to_data(&error, data, size);
    }
    try {
      return callback.answer(command, {static_cast<char*>(data), size});
    } catch (...) {
      callback.thrown = std::current_exception();
      return -1;
    }
  }

  Origin origin_;
  std::exception_ptr thrown_;
  std::list<Callback> callbacks_;
  std::unique_ptr<zip_t, decltype(&zip_discard)> handle_{nullptr, zip_discard};
};

namespace {

// A fuzzer cannot mend a checksum, and would never get past one.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr bool kComparesChecksums = false;
#else
constexpr bool kComparesChecksums = true;
#endif

zip_int64_t state_size(std::span<char> data, std::uint64_t size) {
  zip_stat_t& status = *reinterpret_cast<zip_stat_t*>(data.data());
  status.size = size;
  status.valid |= ZIP_STAT_SIZE;
  return sizeof status;
}

zip_int64_t seek(std::span<char> data, std::uint64_t& position, std::uint64_t size) {
  const zip_int64_t next =
      zip_source_seek_compute_offset(position, size, data.data(), data.size(), nullptr);
  if (next < 0) return -1;
  position = next;
  return 0;
}

/// While `directory` lives, it counts the bytes that are read.
ZipArchive::Source reading(const File& file, const std::weak_ptr<std::uint64_t>& directory) {
  return [file, directory, position = std::uint64_t{0}](
             zip_source_cmd_t command, std::span<char> data) mutable -> zip_int64_t {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT:
        return state_size(data, file.size());
      case ZIP_SOURCE_SEEK:
        return seek(data, position, file.size());
      case ZIP_SOURCE_TELL:
        return position;
      case ZIP_SOURCE_READ:
        data = data.first(std::min<std::uint64_t>(data.size(), file.size() - position));
        if (const auto bytes = directory.lock()) {
          file.check_limit(*bytes += data.size(), "bytes of directory", "kMaxHeaderBytes",
                           kMaxHeaderBytes);
        }
        file.read(std::exchange(position, position + data.size()), data);
        return std::ssize(data);
      default:
        return 0;
    }
  };
}

/// libzip writes a few kilobytes at a time, so they are gathered.
ZipArchive::Source writing(Output& output) {
  return [&output, position = std::uint64_t{0}, gathered = std::string()](
             zip_source_cmd_t command, std::span<char> data) mutable -> zip_int64_t {
    if (command != ZIP_SOURCE_WRITE || gathered.size() >= 4 * kBlockBytes) {
      if (command != ZIP_SOURCE_ROLLBACK_WRITE && command != ZIP_SOURCE_FREE)
        output.write_at(position - gathered.size(), gathered);
      gathered.clear();
    }
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT:
        return state_size(data, 0);
      case ZIP_SOURCE_SEEK_WRITE:
        return seek(data, position, output.size());
      case ZIP_SOURCE_TELL_WRITE:
        return position;
      case ZIP_SOURCE_WRITE:
        gathered.append(data.data(), data.size());
        position += data.size();
        return std::ssize(data);
      default:
        return 0;
    }
  };
}

ZipArchive::Source contents(std::string head, Input body) {
  const std::uint64_t size = head.size() + body.left();
  return [size, head = std::move(head), body = std::optional(std::move(body))](
             zip_source_cmd_t command, std::span<char> data) mutable -> zip_int64_t {
    if (command == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_READABLE;
    if (command == ZIP_SOURCE_STAT) return state_size(data, size);
    if (command == ZIP_SOURCE_CLOSE) body.reset();
    if (command != ZIP_SOURCE_READ || !body) return 0;
    if (head.empty()) {
      return body->take(std::min(data.size(), body->peek(1).size())).copy(data.data(), data.size());
    }
    const std::size_t count = head.copy(data.data(), data.size());
    head.erase(0, count);
    return count;
  };
}

/// A member that is being read.
struct OpenMember {
  std::shared_ptr<ZipArchive> archive;
  std::shared_ptr<zip_file_t> file;
  Origin origin;
  std::string name;
  std::uint64_t left;

  std::size_t operator()(std::span<char> target) {
    if (left == 0) return 0;
    const zip_int64_t count =
        zip_fread(file.get(), target.data(), std::min<std::uint64_t>({target.size(), kMost, left}));
    if (count <= 0) archive->refuse(name + " is damaged or cut off", error());
    left -= count;
    if (left == 0) check_end();
    return count;
  }

  /// libzip compares the checksum when it finds that no byte follows.
  void check_end() const {
    char spare = 0;
    const zip_int64_t count = zip_fread(file.get(), &spare, 1);
    if (count > 0) origin.refuse(name, " is damaged: it is longer than the directory says");
    if (count == 0) return;
    if (zip_error_code_zip(&error()) != ZIP_ER_CRC) archive->refuse(name + " is damaged", error());
    if (kComparesChecksums) origin.refuse(name, " is damaged: its checksum is wrong");
  }

  [[nodiscard]] const zip_error_t& error() const { return *zip_file_get_error(file.get()); }

  /// Between two looks for an interrupt.
  static constexpr std::size_t kMost = 16 * kBlockBytes;
};

}  // namespace

ZipReader::ZipReader(File file) : file_(std::move(file)) {
  const auto directory_bytes = std::make_shared<std::uint64_t>(0);
  archive_ = std::make_shared<ZipArchive>(file_, reading(file_, directory_bytes), ZIP_RDONLY);
  const std::uint64_t count = zip_get_num_entries(archive_->get(), 0);
  file_.check_limit(count, "arrays", "kMaxFields", kMaxFields);
  for (std::uint64_t index = 0; index < count; ++index) {
    const char* const name = zip_get_name(archive_->get(), index, ZIP_FL_ENC_RAW);
    if (name == nullptr) file_.refuse("the archive's directory is damaged");
    members_.push_back({name, index});
  }
}

const ZipMember* ZipReader::find(std::string_view name) const {
  const auto found = std::ranges::find(members_, name, &ZipMember::name);
  return found == members_.end() ? nullptr : &*found;
}

Input ZipReader::open(const ZipMember& member) {
  zip_t* const zip = archive_->get();
  const std::string name = in_quotes(member.name);
  zip_stat_t status;
  if (zip_stat_index(zip, member.index, ZIP_FL_ENC_RAW, &status) != 0)
    archive_->refuse(name + " is damaged", *zip_get_error(zip));
  if (status.encryption_method != ZIP_EM_NONE) file_.refuse("the archive is encrypted");
  // Which other methods libzip has depends on its build, and they have no bound on their ratio.
  if (status.comp_method != ZIP_CM_STORE && status.comp_method != ZIP_CM_DEFLATE) {
    file_.refuse(name, " is compressed by method ", status.comp_method,
                 "; only deflate is supported");
  }
  const std::uint64_t ratio = status.comp_method == ZIP_CM_STORE ? 1 : kBestDeflateRatio;
  if (status.comp_size > file_.size() || status.size > ratio * status.comp_size) {
    file_.refuse(name, " is damaged or cut off: it cannot hold ", status.size, " bytes");
  }
  check_expansion(file_, opened_bytes_ += status.size);

  zip_file_t* const opened = zip_fopen_index(zip, member.index, 0);
  if (opened == nullptr) archive_->refuse(name + " is damaged or cut off", *zip_get_error(zip));
  return {file_.name, status.size,
          OpenMember{archive_, {opened, zip_fclose}, file_, name, status.size}};
}

ZipWriter::ZipWriter(Output& output, Method method)
    : output_(output),
      method_(method),
      archive_(std::make_shared<ZipArchive>(output, writing(output), ZIP_TRUNCATE)) {}

void ZipWriter::add(const std::string& name, std::string head, Input body) {
  // With one date, the same arrays give the same file.
  constexpr zip_uint16_t kStartOf1980 = 0x21;
  output_.check_limit(name.size(), "bytes in a name", "the zip format's limit", 0xffff);
  zip_t* const zip = archive_->get();
  const auto source = archive_->source(contents(std::move(head), std::move(body)));
  const zip_int64_t index = zip_file_add(zip, name.c_str(), source.get(), ZIP_FL_ENC_GUESS);
  if (index >= 0) zip_source_keep(source.get());
  const bool deflates = method_ == Method::deflate;
  if (index < 0 || zip_file_set_dostime(zip, index, 0, kStartOf1980, 0) != 0 ||
      zip_set_file_compression(zip, index, deflates ? ZIP_CM_DEFLATE : ZIP_CM_STORE,
                               deflates ? kDeflateLevel : 0) != 0) {
    archive_->refuse(in_quotes(name) + " cannot be written", *zip_get_error(zip));
  }
}

void ZipWriter::finish() { archive_->close(); }

}  // namespace voxlace::io
