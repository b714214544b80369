#include <ostream>

#include "io/points/laszip.h"
#include "io/points/laz.h"

namespace voxlace::io {
namespace {

/// Keeps what LASzip writes until `flush`, so that no exception has to pass through the library.
class PendingWrites final : public std::streambuf {
 public:
  void start_at(std::uint64_t offset) { runs_.push_back({offset, {}}); }

  void flush(Output& output) {
    for (const Run& run : runs_) output.write_at(run.offset, run.bytes);
    runs_ = {{position(), {}}};
  }

 private:
  struct Run {
    std::uint64_t offset;
    std::string bytes;
  };

  [[nodiscard]] std::uint64_t position() const {
    return runs_.back().offset + runs_.back().bytes.size();
  }

  std::streamsize xsputn(const char* bytes, std::streamsize count) override {
    runs_.back().bytes.append(bytes, count);
    return count;
  }

  int_type overflow(int_type c) override {
    runs_.back().bytes += traits_type::to_char_type(c);
    return c;
  }

  /// LASzip seeks only to places that it was told of.
  pos_type seekoff(off_type offset, std::ios::seekdir from, std::ios::openmode /*mode*/) override {
    return from == std::ios::cur && offset == 0 ? pos_type(position()) : pos_type(-1);
  }

  pos_type seekpos(pos_type target, std::ios::openmode /*mode*/) override {
    start_at(static_cast<off_type>(target));
    return target;
  }

  std::vector<Run> runs_;
};

}  // namespace

struct LazCompressor::State {
  State(Output& file, const LasBlock& block) : output(file), laszip(file, block) {}

  Output& output;
  PendingWrites pending;
  std::ostream stream{&pending};
  Laszip laszip;
};

LazCompressor::LazCompressor(Output& output, const LasBlock& block)
    : state_(std::make_unique<State>(output, block)),
      record_{std::string(kLaszipRecord.user), kLaszipRecord.id, "LASzip",
              state_->laszip.writer_record()} {}

LazCompressor::~LazCompressor() = default;

void LazCompressor::start() {
  state_->pending.start_at(state_->output.size());
  state_->laszip.open_writer(state_->stream);
}

void LazCompressor::append(std::string_view records) {
  state_->laszip.write(records);
  state_->pending.flush(state_->output);
}

void LazCompressor::finish() {
  state_->laszip.close_writer();
  state_->pending.flush(state_->output);
}

}  // namespace voxlace::io
