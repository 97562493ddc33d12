#include "products.h"

#include "cpu/rules.h"

namespace nf::NF_VARIANT {
namespace {

// A register block is up to kBlockVectors wide, and as tall as the registers allow.
constexpr int kBlockVectors = kRegisters / 8;
constexpr int block_lines(int vectors) { return vectors == kBlockVectors ? 6 : 8; }

using rules::kChunkLines;
using rules::kChunkTerms;
constexpr int64_t kLineElements = rules::kCacheLine / sizeof(Real);

// One block's width of a product. Only its last vector can be ragged.
struct Strip {
  Scalars a;
  Matrix b;
  Matrix out;
  const Real* bias;
  int64_t lines;
  int64_t terms;
  FirstLanes last;
  Write write;
  bool meets_a_first;  // so that `a` may still be in main memory
};

// Asks for the block of `out` that is about to be added to, and for the lines of `a` two blocks further on.
template <int kLines, int kVectors>
NF_INLINE void prefetch_block(const Strip& strip, int64_t first) {
  if (strip.write == Write::kAdd) {
    NF_UNROLL
    for (int i = 0; i < kLines; i++) {
      NF_UNROLL
      for (int j = 0; j < kVectors * kLanes; j += kLineElements) __builtin_prefetch(strip.out[first + i] + j);
    }
  }
  if (!strip.meets_a_first) return;
  for (int64_t k = 0; k < strip.terms; k += kLineElements) {
    NF_UNROLL
    for (int i = 0; i < kLines; i++) __builtin_prefetch(strip.a.from(first + 2 * kLines + i, k).data);
  }
}

template <int kLines, int kVectors, bool kRagged>
NF_INLINE void multiply_block(const Strip& strip, int64_t first) {
  const FirstLanes last = strip.last;
  auto is_ragged = [](int v) { return kRagged && v == kVectors - 1; };
  auto read = [&](const Real* line, int v) {
    return is_ragged(v) ? last.load(line + v * kLanes) : load(line + v * kLanes);
  };
  const Scalars a = strip.a.from(first, 0);
  const Matrix b = strip.b;
  const Matrix out = strip.out.from(first);

  prefetch_block<kLines, kVectors>(strip, first);
  Vec sums[kLines][kVectors];
  NF_UNROLL
  for (int i = 0; i < kLines; i++) {
    Vec start = strip.bias ? splat(strip.bias[first + i]) : Vec{};
    NF_UNROLL
    for (int v = 0; v < kVectors; v++) sums[i][v] = start;
  }
  for (int64_t k = 0; k < strip.terms; k++) {
    Vec line[kVectors];
    NF_UNROLL
    for (int v = 0; v < kVectors; v++) line[v] = read(b[k], v);
    NF_UNROLL
    for (int i = 0; i < kLines; i++) {
      Vec factor = splat(a.at(i, k));
      NF_UNROLL
      for (int v = 0; v < kVectors; v++) sums[i][v] += factor * line[v];
    }
  }
  if (strip.write == Write::kAdd) {
    NF_UNROLL
    for (int i = 0; i < kLines; i++) {
      NF_UNROLL
      for (int v = 0; v < kVectors; v++) sums[i][v] += read(out[i], v);
    }
  }
  NF_UNROLL
  for (int i = 0; i < kLines; i++) {
    NF_UNROLL
    for (int v = 0; v < kVectors; v++) {
      Real* target = out[i] + v * kLanes;
      is_ragged(v) ? last.store(target, sums[i][v]) : store(target, sums[i][v]);
    }
  }
}

// Takes the tallest blocks that fit, from line `first` on.
template <int kLines, int kVectors, bool kRagged>
void multiply_lines(const Strip& strip, int64_t first) {
  for (; first + kLines <= strip.lines; first += kLines) multiply_block<kLines, kVectors, kRagged>(strip, first);
  if constexpr (kLines > 1) {
    if (first < strip.lines) multiply_lines<(kLines > 4 ? 4 : kLines - 1), kVectors, kRagged>(strip, first);
  }
}

template <int kVectors = kBlockVectors>
void multiply_strip(const Strip& strip, int64_t columns) {
  if (columns == kVectors * kLanes) {
    multiply_lines<block_lines(kVectors), kVectors, false>(strip, 0);
  } else if (columns > (kVectors - 1) * kLanes) {
    multiply_lines<block_lines(kVectors), kVectors, true>(strip, 0);
  } else if constexpr (kVectors > 1) {
    multiply_strip<kVectors - 1>(strip, columns);
  }
}

}  // namespace

void multiply(Scalars a, Matrix b, Matrix out, Extent extent, Write write, const Real* bias) {
  // An empty sum still has a result to write.
  for (int64_t k = 0; k == 0 || k < extent.terms; k += kChunkTerms) {
    for (int64_t i = 0; i < extent.lines; i += kChunkLines) {
      for (int64_t j = 0; j < extent.columns; j += kBlockVectors * kLanes) {
        int64_t columns = smaller(kBlockVectors * kLanes, extent.columns - j);
        Strip strip{a.from(i, k),
                    b.from(k, j),
                    out.from(i, j),
                    bias && k == 0 ? bias + i : nullptr,
                    smaller(kChunkLines, extent.lines - i),
                    smaller(kChunkTerms, extent.terms - k),
                    FirstLanes(columns % kLanes),
                    k == 0 ? write : Write::kAdd,
                    j == 0 && a.column_step == 1};
        multiply_strip(strip, columns);
      }
    }
  }
}

void multiply_transposed(Matrix a, Matrix b, Matrix out, Extent extent, Write write, const Real* bias) {
  int64_t whole = extent.terms / kLanes * kLanes;
  FirstLanes last(extent.terms - whole);
  for (int64_t first = 0; first < extent.lines; first += kSummed) {
    int64_t count = smaller(kSummed, extent.lines - first);
    const Real* lines[kSummed];
    NF_UNROLL
    for (int i = 0; i < kSummed; i++) lines[i] = a[first + smaller(i, count - 1)];
    for (int64_t j = 0; j < extent.columns; j++) {
      Vec sums[kSummed] = {};
      for (int64_t k = 0; k < whole; k += kLanes) {
        Vec factor = load(b[j] + k);
        NF_UNROLL
        for (int i = 0; i < kSummed; i++) sums[i] += factor * load(lines[i] + k);
      }
      if (whole < extent.terms) {
        Vec factor = last.load(b[j] + whole);
        NF_UNROLL
        for (int i = 0; i < kSummed; i++) sums[i] += factor * last.load(lines[i] + whole);
      }
      Vec totals = sum_lanes(sums);
      if (bias) totals += FirstLanes(count).load(bias + first);
      for (int64_t i = 0; i < count; i++) {
        Real& target = out[first + i][j];
        target = write == Write::kAdd ? target + totals[i] : totals[i];
      }
    }
  }
}

}  // namespace nf::NF_VARIANT
