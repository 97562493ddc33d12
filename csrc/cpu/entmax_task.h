// Some neighbouring distributions of an entmax call: what the host hands to a kernel.
#pragma once

#include <cstdint>

namespace nf {

template <class T>
struct EntmaxTask {
  T* scores;
  T* grad;         // null in forward
  T* out;          // the distributions, or in backward the scores' gradient
  T* tops;         // one for each distribution, or null
  T* thresholds;   // the same
  bool solved;     // those two are to be read, not written
  int64_t count;   // of distributions
  int64_t length;  // of each
  int64_t stride;  // between the entries of one. Unless it is 1, the distributions lie side by side.
  int power;
  T* scratch;          // for the scores, and then for the gradient
  int64_t panel_size;  // of each of those: length + 1 times `count`, rounded up to whole vectors
};

}  // namespace nf
