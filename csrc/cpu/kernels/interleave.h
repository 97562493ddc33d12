// Between kLanes adjacent records of `width` elements, and `width` vectors with a record in each lane.
//
// For narrow records this is far cheaper than a square transpose. Of n elements, a perfect shuffle moves the one at i
// to 2i modulo n - 1. So log2(kLanes) of them move field k of record t, at t * width + k, to k * kLanes + t.
#pragma once

#include "cpu/rules.h"
#include "simd.h"

namespace nf::NF_VARIANT {

// The even or odd lanes of a, then the even or odd lanes of b.
template <int kOddOfA, int kOddOfB>
struct Unzipped {
  static constexpr int of(int lane) { return 2 * lane + (lane < kLanes / 2 ? kOddOfA : kOddOfB); }
};

template <class Fields>
struct Records;

template <int... kField>
struct Records<std::integer_sequence<int, kField...>> {
  static constexpr int kWidth = sizeof...(kField);

  static void to_lanes(const Real* records, Vec* fields) {
    Vec all[] = {load(records + kField * kLanes)...};
    NF_UNROLL
    for (int round = 1; round < kLanes; round *= 2) {
      Vec next[] = {pick_lanes<Zipped<kField % 2, (kField + kWidth) % 2>>(all[kField / 2], all[(kField + kWidth) / 2],
                                                                          kAllLanes)...};
      ((all[kField] = next[kField]), ...);
    }
    ((fields[kField] = all[kField]), ...);
  }

  static void from_lanes(const Vec* fields, Real* records) {
    Vec all[] = {fields[kField]...};
    NF_UNROLL
    for (int round = 1; round < kLanes; round *= 2) {
      Vec next[] = {pick_lanes<Unzipped<2 * kField / kWidth, (2 * kField + 1) / kWidth>>(
          all[2 * kField % kWidth], all[(2 * kField + 1) % kWidth], kAllLanes)...};
      ((all[kField] = next[kField]), ...);
    }
    (store(records + kField * kLanes, all[kField]), ...);
  }
};

// For `count` records, up to kLanes. The other lanes read as zero, and memory behind them is never touched.
class Interleaver {
 public:
  Interleaver(int64_t width, int64_t count) : size_(width * count), whole_(count == kLanes) {
    choose<rules::kMostInterleaved>(width);
  }

  NF_INLINE void read(const Real* records, Vec* fields) const {
    if (whole_) return to_lanes_(records, fields);
    Real padded[rules::kMostInterleaved * kLanes] = {};
    std::memcpy(padded, records, size_ * sizeof(Real));
    to_lanes_(padded, fields);
  }

  NF_INLINE void write(const Vec* fields, Real* records) const {
    if (whole_) return from_lanes_(fields, records);
    Real padded[rules::kMostInterleaved * kLanes];
    from_lanes_(fields, padded);
    std::memcpy(records, padded, size_ * sizeof(Real));
  }

  NF_INLINE void prefetch(const Real* records) const {
    constexpr int64_t kLineElements = rules::kCacheLine / sizeof(Real);
    for (int64_t at = 0; at < size_; at += kLineElements) __builtin_prefetch(records + at);
    __builtin_prefetch(records + size_ - 1);
  }

 private:
  template <int kWidth>
  void choose(int64_t width) {
    if constexpr (kWidth > 1) {
      if (width < kWidth) return choose<kWidth - 1>(width);
    }
    to_lanes_ = Records<std::make_integer_sequence<int, kWidth>>::to_lanes;
    from_lanes_ = Records<std::make_integer_sequence<int, kWidth>>::from_lanes;
  }

  int64_t size_;
  bool whole_;
  void (*to_lanes_)(const Real*, Vec*);
  void (*from_lanes_)(const Vec*, Real*);
};

}  // namespace nf::NF_VARIANT
