#include "core/parallel.h"
#include "io/points/laszip.h"
#include "io/points/laz.h"

namespace voxlace::io {
namespace {

/// LASzip's default, unless the points are very wide.
std::size_t points_in_a_chunk(const LasBlock& block) {
  return std::min<std::size_t>(50'000, kMostLazBytesAtOnce / block.point_size);
}

}  // namespace

LazCompressor::LazCompressor(Output& output, const LasBlock& block)
    : output_(output),
      block_(block),
      chunk_points_(points_in_a_chunk(block)),
      record_{std::string(kLaszipRecord.user), kLaszipRecord.id, "LASzip",
              Laszip(output, block).writer_record(chunk_points_)} {}

/// The points start with the place of the table of chunks, which comes after them.
void LazCompressor::start() {
  points_at_ = output_.size();
  output_.append(pack(std::uint64_t{0}));
}

void LazCompressor::append(std::string_view records) {
  const std::size_t chunk = chunk_points_ * block_.point_size;
  const std::size_t most = std::min<std::size_t>(get_num_threads(), kMostLazBytesAtOnce / chunk);
  while (!records.empty()) {
    if (waiting_.empty() || waiting_.back().size() == chunk) {
      if (waiting_.size() >= most) compress_waiting();
      waiting_.emplace_back().reserve(chunk);
    }
    const std::string_view part = records.substr(0, chunk - waiting_.back().size());
    waiting_.back() += part;
    records.remove_prefix(part.size());
  }
}

void LazCompressor::compress_waiting() {
  parallel_tasks(std::ssize(waiting_), get_num_threads(), [&](std::int64_t i, int /*thread*/) {
    waiting_[i] = Laszip(output_, block_).compress_chunk(waiting_[i], chunk_points_);
  });
  for (const std::string& chunk : waiting_) {
    output_.append(chunk);
    chunk_sizes_.push_back(chunk.size());
  }
  waiting_.clear();
}

void LazCompressor::finish() {
  compress_waiting();
  output_.write_at(points_at_, pack(output_.size()));
  output_.append(format_chunk_table(chunk_sizes_));
}

}  // namespace voxlace::io
