#include "isa.h"

#include <stdexcept>
#include <type_traits>

// Declares the two tables of one instruction set, which kernels/table.cpp defines.
#define NF_DECLARE_KERNELS(isa)          \
  namespace isa##_float {                \
    extern const Kernels<float> kTable;  \
  }                                      \
  namespace isa##_double {               \
    extern const Kernels<double> kTable; \
  }

namespace nf {

NF_DECLARE_KERNELS(portable)
NF_DECLARE_KERNELS(avx2)
NF_DECLARE_KERNELS(avx512)

namespace {

template <class T>
const Kernels<T>& pick(const Kernels<float>& for_float, const Kernels<double>& for_double) {
  if constexpr (std::is_same_v<T, float>) {
    return for_float;
  } else {
    return for_double;
  }
}

}  // namespace

Isa best_isa() {
#ifdef NF_X86_KERNELS
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::kPortable;
  bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
  return avx512 ? Isa::kAvx512 : Isa::kAvx2;
#else
  return Isa::kPortable;
#endif
}

template <class T>
const Kernels<T>& kernels_for(Isa isa) {
  if (isa > best_isa()) throw std::invalid_argument("this processor lacks the requested instruction set");
#ifdef NF_X86_KERNELS
  if (isa == Isa::kAvx512) return pick<T>(avx512_float::kTable, avx512_double::kTable);
  if (isa == Isa::kAvx2) return pick<T>(avx2_float::kTable, avx2_double::kTable);
#endif
  return pick<T>(portable_float::kTable, portable_double::kTable);
}

template const Kernels<float>& kernels_for(Isa);
template const Kernels<double>& kernels_for(Isa);

}  // namespace nf
