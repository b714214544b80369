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
// their words, and 6 and 7 those of the panel.

#define VOXLACE_AMX __attribute__((target("avx512f,amx-tile,amx-bf16")))

namespace voxlace::cpu {
namespace {

constexpr std::int64_t kSide = 16;
constexpr std::int64_t kBlock = 2 * kSide;
constexpr std::int64_t kPanelWidth = 128;
/// Words of each row that are copied at once.
constexpr std::int64_t kDepth = 128;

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

/// Up to kBlock rows of a product, and up to kDepth of their words.
struct alignas(64) Block {
  float words[kDepth / kSide][kBlock][kSide];
  float sums[kBlock][kBlock];
  std::int64_t first_row;
  std::int64_t rows;
  std::int64_t first_word;
  std::int64_t steps;

  /// Rows beyond `rows` keep what they held: their sums are never used.
  VOXLACE_AMX void copy(const RowProducts<float>& p) {
    const __m512i offsets =
        _mm512_mullo_epi32(_mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15),
                           _mm512_set1_epi32(static_cast<int>(p.left_step)));
    for (std::int64_t step = 0; step < steps; ++step) {
      const std::int64_t word = first_word + step * kSide;
      const auto real = static_cast<__mmask16>((1U << std::min(p.depth - word, kSide)) - 1);
      for (std::int64_t r = 0; r < rows; ++r) {
        const float* source = p.left[first_row + r] + word * p.left_step;
        if (p.fetch_ahead > 0) __builtin_prefetch(p.left[first_row + r + p.fetch_ahead] + word);
        _mm512_store_ps(words[step][r], p.left_step == 1
                                            ? _mm512_maskz_loadu_ps(real, source)
                                            : _mm512_mask_i32gather_ps(_mm512_setzero_ps(), real,
                                                                       offsets, source, 4));
      }
    }
    finish_stores();
  }

  VOXLACE_AMX void multiply_add(const RowProducts<float>& p, std::int64_t column) {
    const std::int64_t panel = column / kPanelWidth * kPanelWidth;
    const std::int64_t stride = std::min(kPanelWidth, p.width - panel);
    const float* right =
        p.right + panel * round_up(p.depth, kSide) + first_word * stride + column - panel;
    const bool is_tall = rows > kSide;
    const bool is_wide = column + kSide < p.width;
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (std::int64_t step = 0; step < steps; ++step, right += kSide * stride) {
      _tile_loadd(4, words[step][0], sizeof words[0][0]);
      _tile_loadd(6, right, stride * sizeof(float));
      _tile_dpbf16ps(0, 4, 6);
      if (is_wide) {
        _tile_loadd(7, right + kSide, stride * sizeof(float));
        _tile_dpbf16ps(1, 4, 7);
      }
      if (!is_tall) continue;
      _tile_loadd(5, words[step][kSide], sizeof words[0][0]);
      _tile_dpbf16ps(2, 5, 6);
      if (is_wide) _tile_dpbf16ps(3, 5, 7);
    }
    _tile_stored(0, &sums[0][0], sizeof sums[0]);
    if (is_wide) _tile_stored(1, &sums[0][kSide], sizeof sums[0]);
    if (is_tall) _tile_stored(2, &sums[kSide][0], sizeof sums[0]);
    if (is_tall && is_wide) _tile_stored(3, &sums[kSide][kSide], sizeof sums[0]);
    finish_stores();
    for (std::int64_t r = 0; r < rows; ++r) {
      float* total = p.sums[first_row + r] + column;
      for (std::int64_t c = 0; c < (is_wide ? kBlock : kSide); c += kSide)
        _mm512_storeu_ps(total + c,
                         _mm512_add_ps(_mm512_loadu_ps(total + c), _mm512_load_ps(&sums[r][c])));
    }
  }
};

VOXLACE_AMX void multiply_add(const RowProducts<float>& products) {
  const RowProducts<float> p = products;
  const Registers registers;
  Block block;
  for (block.first_row = 0; block.first_row < p.count; block.first_row += kBlock) {
    block.rows = std::min(kBlock, p.count - block.first_row);
    for (block.first_word = 0; block.first_word < p.depth; block.first_word += kDepth) {
      block.steps = ceil_div(std::min(kDepth, p.depth - block.first_word), kSide);
      block.copy(p);
      for (std::int64_t column = 0; column < p.width; column += kBlock)
        block.multiply_add(p, column);
    }
  }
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
  kernels.format = {
      .lanes = kSide, .panel_width = kPanelWidth, .word_values = 2, .depth_step = kSide};
  kernels.block_rows = 3 * kBlock;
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
