// The gates, written once for CUDA scalars and CPU vectors.
//
// `Math` supplies what differs between the two:
//   Scalar         float or double
//   splat(s)       a value with s in every lane
//   odds(z)        exp(-z), capped (2^100 in fp32) so that 1 + odds and its reciprocal stay normal
//   reciprocal(v), sqrt(v)
// Every gate turns NaN into NaN, and an infinite logit into finite values.
#pragma once

#ifdef __CUDACC__
#define NF_INLINE __device__ __forceinline__
#else
#define NF_INLINE inline __attribute__((always_inline))
#endif

namespace nf {

enum class Gate { kSigmoid, kSmoothstep, kEntmoid15, kHard, kHardSoftsign, kSparsemoid };

struct GateRecord {
  Gate gate;
  const char* name;
  bool hard;
  bool saturates;  // one side gets exactly 0 at modest logits, so that the CPU kernels may skip it
};

// As in neuroforest/backends/gates.py, with which casters.h compares them.
// clang-format off
constexpr GateRecord kGates[] = {
    {Gate::kSigmoid, "sigmoid", false, false},
    {Gate::kSmoothstep, "smoothstep", false, true},
    {Gate::kEntmoid15, "entmoid15", false, true},
    {Gate::kHard, "hard", true, true},
    {Gate::kHardSoftsign, "hard_softsign", true, true},
    {Gate::kSparsemoid, "sparsemoid", false, true},
};
// clang-format on
constexpr int kGateCount = sizeof(kGates) / sizeof(GateRecord);

constexpr bool is_hard(Gate gate) { return kGates[int(gate)].hard; }
constexpr bool saturates(Gate gate) { return kGates[int(gate)].saturates; }

template <Gate kGate>
struct GateTag {
  static_assert(kGates[int(kGate)].gate == kGate, "kGates must list every Gate, in order");
  static constexpr Gate value = kGate;
  static constexpr bool hard = is_hard(kGate);
};

// `right` is never 1 - left, which would lose the small probabilities that a log-loss magnifies.
template <class V>
struct Split {
  V left, right, slope;  // slope is d left / dz, or what stands in for it
};

template <class Math, class V>
NF_INLINE V clamp_logit(V z, typename Math::Scalar limit) {
  V capped = z > limit ? Math::splat(limit) : z;
  return capped < -limit ? Math::splat(-limit) : capped;
}

template <Gate kGate, class Math, class V>
NF_INLINE Split<V> split(V z) {
  using S = typename Math::Scalar;
  if constexpr (kGate == Gate::kSigmoid) {
    V odds = Math::odds(z);
    V left = Math::reciprocal(S(1) + odds);
    V right = odds * left;
    return {left, right, left * right};
  } else if constexpr (kGate == Gate::kSmoothstep) {
    V c = clamp_logit<Math>(z, S(0.5));
    V u = S(0.5) + c;
    V v = S(0.5) - c;
    return {u * u * (S(2) * v + S(1)), v * v * (S(2) * u + S(1)), S(6) * u * v};
  } else if constexpr (kGate == Gate::kEntmoid15) {
    // 1/2 +- c root / 8 are the squares of (root +- c) / 4, and those two multiply to `overlap`.
    V c = clamp_logit<Math>(z, S(2));
    V root = Math::sqrt(S(8) - c * c);
    V overlap = (S(2) - c) * (S(2) + c) * S(0.125);
    V larger = (root + (c < S(0) ? -c : c)) * S(0.25);
    V shared = overlap * Math::reciprocal(larger * root);
    V smaller = shared * root;
    V minor = smaller * smaller;
    V major = S(1) - minor;
    return {c < S(0) ? minor : major, c < S(0) ? major : minor, S(2) * shared * larger};
  } else if constexpr (kGate == Gate::kSparsemoid) {
    // As with torch.clamp, the kinks have the slope too. Elsewhere c - c is 0, or NaN.
    V c = clamp_logit<Math>(z, S(1));
    return {S(0.5) + S(0.5) * c, S(0.5) - S(0.5) * c, c == z ? Math::splat(0.5) : c - c};
  } else {
    static_assert(GateTag<kGate>::hard, "split has no branch for this soft gate");
    V floored = z <= S(0) ? Math::splat(0) : z;
    V left = floored > S(0) ? Math::splat(1) : floored;
    if constexpr (kGate == Gate::kHard) {
      return {left, S(1) - left, split<Gate::kSigmoid, Math>(z).slope};
    } else {
      static_assert(kGate == Gate::kHardSoftsign, "split has no branch for this gate");
      V near = Math::reciprocal(S(1) + clamp_logit<Math>(z < S(0) ? -z : z, S(1e30)));
      return {left, S(1) - left, S(0.5) * near * near};
    }
  }
}

// Calls body(GateTag<gate>()), so that one branch serves a whole loop of gates. The last needs no test, since
// casters.h lets no other number in.
template <int kNumber = 0, class Body>
NF_INLINE void with_gate(Gate gate, Body body) {
  if constexpr (kNumber == kGateCount - 1) {
    body(GateTag<Gate(kNumber)>());
  } else if (gate == Gate(kNumber)) {
    body(GateTag<Gate(kNumber)>());
  } else {
    with_gate<kNumber + 1>(gate, body);
  }
}

}  // namespace nf
