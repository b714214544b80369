#include "backends/cpu/amx.h"

#if defined(__x86_64__) && defined(__linux__)

#include <cpuid.h>
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "core/arithmetic.h"
#include "core/fork.h"

// The unit has eight registers of 16 by 16 words, which it loads only from evenly spaced rows. So
// 32 rows at a time are copied together: registers 0 to 3 hold their sums for 32 columns, 4 and 5
// their words, and 6 and 7 those of the panel, which streams past the L1 cache.

#define VOXLACE_AMX __attribute__((target("avx512f,amx-tile,amx-bf16")))
#define VOXLACE_AMX_INLINE VOXLACE_AMX __attribute__((always_inline))

namespace voxlace::cpu {
namespace {

constexpr std::int64_t kSide = 16;
constexpr std::int64_t kBlock = 2 * kSide;
/// With more, two blocks of rows would not fit in the L1 cache.
constexpr int kMostSteps = 8;

/// Holds the registers for a scope. Other code on the thread may shape them differently.
class Registers {
 public:
  VOXLACE_AMX Registers() {
    struct alignas(64) Shapes {
      std::uint8_t palette[16];
      std::uint16_t row_bytes[16];
      std::uint8_t rows[16];
    };
    static constexpr Shapes kShapes{
        {1}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    _tile_loadconfig(&kShapes);
  }
  VOXLACE_AMX ~Registers() { _tile_release(); }
  Registers(const Registers&) = delete;
  Registers& operator=(const Registers&) = delete;
};

/// GCC does not know that loading a register reads memory.
void finish_stores() { asm volatile("" ::: "memory"); }

/// Multiplies `Steps` x 16 words of every row. The unit goes to sleep within a microsecond and is
/// slow to hand back its sums. So all other work is done a little at a time between its
/// instructions: adding the last sums, copying the next rows, and fetching those after them.
template <int Steps>
class Pass {
 public:
  Pass(const RowProducts<float>& products, std::int64_t first_word)
      : p_(products), first_word_(first_word) {}

  VOXLACE_AMX void run() {
    const std::int64_t share = ceil_div(kBlock, ceil_div(p_.width, kBlock));
    copy(0, kBlock);
    for (std::int64_t top = 0; top < p_.count; top += kBlock) {
      const bool is_tall = p_.count - top > kSide;
      for (std::int64_t column = 0, done = 0; column < p_.width; column += kBlock) {
        const bool is_wide = column + kSide < p_.width;
        const std::int64_t begin = top + kBlock + done;
        done = std::min(done + share, kBlock);
        const std::int64_t end = top + kBlock + done;
        fetch(begin + kBlock, end + kBlock);
        if (is_tall) {
          is_wide ? multiply<2, 2>(top, column) : multiply<2, 1>(top, column);
        } else {
          is_wide ? multiply<1, 2>(top, column) : multiply<1, 1>(top, column);
        }
        copy(begin, end);
        store(top, column, is_tall, is_wide);
      }
    }
    add_stored(0, kBlock);
  }

 private:
  VOXLACE_AMX_INLINE void fetch(std::int64_t begin, std::int64_t end) const {
    if (p_.fetch_ahead == 0) return;
    for (std::int64_t row = begin; row < std::min(end, p_.count + p_.fetch_ahead); ++row) {
#pragma GCC unroll 8
      for (int step = 0; step < Steps; ++step)
        __builtin_prefetch(p_.left[row] + first_word_ + step * kSide, 0, 2);
    }
  }

  /// Rows past the last keep what they held: their sums are never used.
  VOXLACE_AMX_INLINE void copy(std::int64_t begin, std::int64_t end) {
    const std::int64_t stride = p_.left_step;
    const auto last = static_cast<__mmask16>(
        (1U << std::min(p_.depth - first_word_ - (Steps - 1) * kSide, kSide)) - 1);
    const __m512i offsets =
        _mm512_mullo_epi32(_mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15),
                           _mm512_set1_epi32(static_cast<int>(stride)));
    end = std::min(end, p_.count);
    for (std::int64_t row = begin; row < end; ++row) {
      const float* source = p_.left[row] + first_word_ * stride;
#pragma GCC unroll 8
      for (int step = 0; step < Steps; ++step) {
        const __mmask16 real = step + 1 < Steps ? 0xffff : last;
        _mm512_store_ps(words_[row / kBlock % 2][step][row % kBlock],
                        stride == 1 ? _mm512_maskz_loadu_ps(real, source + step * kSide)
                                    : _mm512_mask_i32gather_ps(_mm512_setzero_ps(), real, offsets,
                                                               source + step * kSide * stride, 4));
      }
    }
  }

  template <int Down, int Across>
  VOXLACE_AMX_INLINE void multiply(std::int64_t top, std::int64_t column) {
    constexpr std::int64_t kWidth = Across * kSide;
    const float* right = p_.right + column * round_up(p_.depth, kSide) + first_word_ * kWidth;
    const auto& words = words_[top / kBlock % 2];
    finish_stores();
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
#pragma GCC unroll 8
    for (int step = 0; step < Steps; ++step, right += kSide * kWidth) {
      _tile_loadd(4, words[step][0], sizeof words[0][0]);
      _tile_stream_loadd(6, right, kWidth * sizeof(float));
      _tile_dpbf16ps(0, 4, 6);
      if constexpr (Across == 2) {
        _tile_stream_loadd(7, right + kSide, kWidth * sizeof(float));
        _tile_dpbf16ps(1, 4, 7);
      }
      if constexpr (Down == 2) {
        _tile_loadd(5, words[step][kSide], sizeof words[0][0]);
        _tile_dpbf16ps(2, 5, 6);
        if constexpr (Across == 2) _tile_dpbf16ps(3, 5, 7);
      }
      add_stored(step * kBlock / Steps, (step + 1) * kBlock / Steps);
    }
  }

  VOXLACE_AMX_INLINE void store(std::int64_t top, std::int64_t column, bool is_tall, bool is_wide) {
    finish_stores();
    _tile_stored(0, &sums_[0][0], sizeof sums_[0]);
    if (is_wide) _tile_stored(1, &sums_[0][kSide], sizeof sums_[0]);
    if (is_tall) _tile_stored(2, &sums_[kSide][0], sizeof sums_[0]);
    if (is_tall && is_wide) _tile_stored(3, &sums_[kSide][kSide], sizeof sums_[0]);
    finish_stores();
    stored_ = {p_.sums + top, std::min(kBlock, p_.count - top), column, is_wide};
  }

  VOXLACE_AMX_INLINE void add_stored(std::int64_t begin, std::int64_t end) const {
    const auto [totals, rows, column, is_wide] = stored_;
#pragma GCC unroll 8
    for (std::int64_t row = begin; row < end; ++row) {
      if (row >= rows) return;
      float* total = totals[row] + column;
      _mm512_storeu_ps(total, _mm512_loadu_ps(total) + _mm512_load_ps(sums_[row]));
      if (!is_wide) continue;
      _mm512_storeu_ps(total + kSide,
                       _mm512_loadu_ps(total + kSide) + _mm512_load_ps(sums_[row] + kSide));
    }
  }

  /// Two blocks of rows: one is multiplied while the other is copied.
  alignas(64) float words_[2][Steps][kBlock][kSide];
  alignas(64) float sums_[kBlock][kBlock];
  /// Where `sums_` belong.
  struct {
    float* const* totals;
    std::int64_t rows;
    std::int64_t column;
    bool is_wide;
  } stored_{};
  RowProducts<float> p_;
  std::int64_t first_word_;
};

template <int Steps = kMostSteps>
VOXLACE_AMX void run_pass(const RowProducts<float>& products, std::int64_t first_word) {
  if constexpr (Steps > 1) {
    if (products.depth - first_word <= (Steps - 1) * kSide)
      return run_pass<Steps - 1>(products, first_word);
  }
  Pass<Steps>(products, first_word).run();
}

VOXLACE_AMX void multiply_add(const RowProducts<float>& products) {
  const Registers registers;
  for (std::int64_t word = 0; word < products.depth; word += kMostSteps * kSide)
    run_pass(products, word);
}

VOXLACE_AMX double saturate(std::int64_t rounds) {
  const Registers registers;
  for (std::int64_t round = 0; round < rounds; round += kSide) {
    _tile_dpbf16ps(0, 4, 6);
    _tile_dpbf16ps(1, 4, 7);
    _tile_dpbf16ps(2, 5, 6);
    _tile_dpbf16ps(3, 5, 7);
  }
  return 2.0 * kBlock * kBlock * kBlock * static_cast<double>(ceil_div(rounds, kSide));
}

struct Features {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;

  explicit Features(unsigned page) { __get_cpuid_count(7, page, &eax, &ebx, &ecx, &edx); }
};

/// Linux saves the registers only for a process that has asked it to.
bool has_amx() {
  constexpr unsigned kBfloat16AndTiles = 1U << 22 | 1U << 24;
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  const ForkGuard guard;
  static const bool has = (Features(0).edx & kBfloat16AndTiles) == kBfloat16AndTiles &&
                          syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return has;
}

}  // namespace

bool has_avx512_bf16() {
  const ForkGuard guard;
  static const bool has = (Features(1).eax >> 5 & 1) != 0;
  return has;
}

bool use_amx(Microkernels<float>& kernels) {
  if (!has_amx()) return false;
  kernels.format = {.lanes = kSide, .panel_width = kBlock, .word_values = 2, .depth_step = kSide};
  kernels.block_rows = 3 * kBlock;
  kernels.block_columns = 8 * kBlock;
  kernels.least_fetch_ahead = 2 * kBlock;
  kernels.least_tile_rows = 1024;
  kernels.multiply_add = multiply_add;
  kernels.saturate = saturate;
  return true;
}

}  // namespace voxlace::cpu

#else

namespace voxlace::cpu {

bool has_avx512_bf16() { return false; }
bool use_amx(Microkernels<float>& /*kernels*/) { return false; }

}  // namespace voxlace::cpu

#endif
