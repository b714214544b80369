#pragma once

#include "io/output.h"
#include "voxlace/io.h"

// A cloud has only numbers, so the columns of words in a text file, such as the names of points,
// are copied from file to file.

namespace voxlace::io {

struct WordColumns {
  std::vector<std::string> names;
  /// What reading the file's points says of these columns.
  std::string warning;
  /// The next point's cells, which last until the next call.
  std::function<std::vector<std::string_view>()> next;
};

/// Of a text file.
[[nodiscard]] WordColumns word_columns(const File& file, const ReadOptions& options);

/// Writes the points of a text file as text again, each followed by its words.
class WordKeeper {
 public:
  /// Null if the input has no words, or the output's format no place for them.
  [[nodiscard]] static std::unique_ptr<WordKeeper> between(const File& input,
                                                           const ReadOptions& options,
                                                           const std::filesystem::path& output);
  WordKeeper(WordColumns words, const std::filesystem::path& output);

  void write(const PointCloud& piece);
  /// Takes the warning that the words were left out from the reader's `warnings`.
  void finish(std::vector<std::string>& warnings);

 private:
  WordColumns words_;
  Output output_;
};

/// Between the columns of a text file that is written under this name.
[[nodiscard]] char separator_for(const Origin& output);

}  // namespace voxlace::io
