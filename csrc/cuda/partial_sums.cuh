// Sums that several threads share are written in parts and added in a fixed order, so results repeat bit for bit.
#pragma once

#include "cuda/elements.cuh"
#include "cuda/launch_rules.h"

namespace nf {

// A sum that keeps what each addition rounds away (Knuth's two-sum): there can be thousands of parts.
template <class Real>
struct CompensatedSum {
  Real rounded, lost;

  NF_INLINE void add(Real term) {
    Real next = rounded + term;
    Real taken = next - rounded;
    lost += (rounded - (next - taken)) + (term - taken);
    rounded = next;
  }
  NF_INLINE Real correction() const { return isfinite(lost) ? lost : Real(0); }
  NF_INLINE Real value() const { return rounded + correction(); }
};

// The threads of a block that share each sum, so that none waits for a long chain of loads: 4 waits up to 8,192
// parts, and one more for each 2,048 after that. Launch threads(sums) threads with launch_threads.
class Adders {
 public:
  explicit Adders(int64_t most_parts) {
    while (sums_per_block() > 1 && most_parts > kPartsPerThread << bits_) bits_++;
  }
  int64_t threads(int64_t sums) const { return sums << bits_; }

  // Which sum this thread works on. Neighbouring lanes have neighbouring sums, and the last block may have too many.
  NF_INLINE int64_t index() const {
    return int64_t(blockIdx.x) * sums_per_block() + (threadIdx.x & (sums_per_block() - 1));
  }
  // Whether this thread is the one that gets the sum.
  NF_INLINE bool leads() const { return threadIdx.x < sums_per_block(); }

  // first[0] + first[stride] + ... Every thread of the block must come here, with no parts if it has no sum.
  template <class Real>
  NF_INLINE Real sum(const Real* first, int64_t stride, int parts) const {
    if (bits_ == 0 && parts == 1) return *first;
    if (bits_ == 0 && parts <= 4) {  // too few to lose anything
      auto part = [&](int i) { return i < parts ? first[i * stride] : Real(0); };
      return (part(0) + part(1)) + (part(2) + part(3));
    }
    return unrounded_sum(first, stride, parts).value();
  }

  template <class Real>
  NF_INLINE CompensatedSum<Real> unrounded_sum(const Real* first, int64_t stride, int parts) const {
    CompensatedSum<Real> total = {};
    int own = threadIdx.x >> (kThreadBits - bits_);
    const Real* next = first + own * stride;
    for (int left = (parts - own + (1 << bits_) - 1) >> bits_; left > 0; left -= kInFlight) {
      Real terms[kInFlight];
      NF_UNROLL
      for (int i = 0; i < kInFlight; i++, next += stride << bits_) terms[i] = i < left ? *next : Real(0);
      // Last to first, or the assembler saves registers by putting each load just before its addition.
      NF_UNROLL
      for (int i = kInFlight - 1; i >= 0; i--) total.add(terms[i]);
    }

    __shared__ CompensatedSum<Real> totals[kThreads];
    for (int half = kThreads / 2; half >= sums_per_block(); half /= 2) {
      totals[threadIdx.x] = total;
      __syncthreads();
      if (threadIdx.x < half) {
        total.add(totals[threadIdx.x + half].rounded);
        total.lost += totals[threadIdx.x + half].lost;
      }
      __syncthreads();
    }
    return total;
  }

 private:
  static constexpr int kThreadBits = 8;
  static constexpr int kInFlight = 8;  // loads
  static constexpr int kPartsPerThread = 4 * kInFlight;
  static_assert(1 << kThreadBits == kThreads);

  __host__ __device__ int sums_per_block() const { return kThreads >> bits_; }

  int bits_ = 0;  // log2 of the threads that share a sum
};

// `partial` holds `parts` runs of `count` numbers, but the last run stops after `last_count`. Sums that are to be added
// further are not rounded: `out` then gets two runs, of the sums and of their corrections.
template <class Real>
__global__ void __launch_bounds__(kThreads) add_parts(Adders adders, const Real* partial, int parts, int64_t count,
                                                      int64_t last_count, bool is_final, Buffer out) {
  int64_t index = adders.index();
  int own_parts = index < last_count ? parts : index < count ? parts - 1 : 0;
  CompensatedSum<Real> sum = adders.unrounded_sum(partial + index, count, own_parts);
  if (index >= count || !adders.leads()) return;
  store(out, index, is_final ? sum.value() : sum.rounded);
  if (!is_final) store(out, count + index, sum.correction());
}

// Calls fill(buffer), which writes [parts, count] numbers, and leaves their sum over parts in `out`, if there is one.
template <class Real, class Fill>
void sum_in_parts(Buffer out, int64_t count, int64_t parts, Scratch& scratch, Stream stream, Fill fill) {
  if (parts == 1 || !out.data) return fill(out);
  auto take = [&](int64_t runs) { return Buffer{scratch.take<Real>(runs * count), kWideDType<Real>}; };
  Buffer partial = take(parts);
  fill(partial);
  // Very many parts are first folded into `left` of them, which gives more blocks work, on longer runs of memory.
  constexpr int64_t kMostAtOnce = 1024, kFolded = 256;
  while (parts > 1) {
    int64_t left = parts > kMostAtOnce ? divide_up(parts, kFolded) : 1;
    int64_t runs = divide_up(parts, left);
    Buffer sums = left > 1 ? take(2 * left) : out;
    Adders adders(runs);
    launch_threads(add_parts<Real>, adders.threads(left * count), stream, adders, partial.as<const Real>(), int(runs),
                   left * count, (parts - (runs - 1) * left) * count, left == 1, sums);
    partial = sums;
    parts = left > 1 ? 2 * left : 1;
  }
}

}  // namespace nf
