// The backward pass of hard trees, along paths. Only the nodes on a row's path get a gradient, and each needs the leaf
// that the row would reach in its other child.
#include "cuda/one_path.cuh"
#include "cuda/partial_sums.cuh"
#include "cuda/walk.cuh"

namespace nf {
namespace {

constexpr int kWarpTeams = 32 / kDotLanes;

// So that the teams of a warp share a level, and so the length of their way down.
__host__ __device__ int64_t in_whole_warps(int64_t teams) { return divide_up<int64_t>(teams, kWarpTeams) * kWarpTeams; }

// A team takes one node of one path. Paths come in the order of their leaves, so neighbours read the same weights.
template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    logit_gradients_kernel(Call call, Buffer grad, Forest in, Paths paths, RealOf<T>* dlogits, Buffer dweights,
                           int64_t features, int levels) {
  using Real = RealOf<T>;
  int64_t tree = thread_number() / kDotLanes;
  int64_t place = take_digit(tree, in_whole_warps(call.rows));
  int level = int(take_digit(tree, levels));
  int64_t all_trees = call.heads * call.trees;
  if (tree >= all_trees) return;
  int64_t path = static_cast<const int64_t*>(paths.order.data)[tree * call.rows + min(place, call.rows - 1)];
  int64_t leaf = static_cast<const int64_t*>(paths.ends.data)[path];
  Real share = static_cast<const Real*>(paths.shares.data)[path];

  int child = int(leaf - (tree - 1) * (1 << call.depth)) >> (call.depth - 1 - level);
  Real z = 0;
  Path<Real> other = {leaf, 0};
  if (dlogits) {
    TeamLogits<T, N> logit(call, static_cast<const T*>(in.x.data), static_cast<const T*>(in.weight.data),
                           static_cast<const T*>(in.bias.data), features, path / all_trees, tree);
    z = logit(level, child / 2 - 1);
    other = follow<Real>(call, tree, logit, level + 1, child ^ 1);
  }

  Real value = 0, gain = 0;  // of the row's leaf, and of that over the other
  int64_t first_output = path / call.trees * call.outputs;
  NF_KEEP_LOOP
  for (int64_t output = team_lane(); output < call.outputs; output += kDotLanes) {
    Real factor = load<Real>(grad, first_output + output);
    Real own = load<Real>(in.leaves, leaf * call.outputs + output);
    value += factor * own;
    gain += factor * (own - load<Real>(in.leaves, other.leaf * call.outputs + output));
  }
  value = team_sum(value);
  gain = team_sum(gain);
  if (place >= call.rows || team_lane() != 0) return;

  if (dweights.data && level == 0) store(dweights, path, share * value);
  if (!dlogits) return;
  if (other.share != other.share) share = other.share;
  if (in.roots.data) share *= load<Real>(in.roots, path);
  with_gate(call.gate, [&](auto tag) {
    if constexpr (decltype(tag)::hard) share *= split<decltype(tag)::value, DeviceMath<Real>>(z).slope;
  });
  dlogits[path * call.depth + level] = share * (child % 2 ? -gain : gain);
}

// A thread takes one feature of one row, in a part of the trees.
template <class T>
__global__ void __launch_bounds__(kThreads)
    input_gradient_kernel(Call call, const T* weight, const int64_t* ends, const RealOf<T>* dlogits, Buffer dx,
                          int64_t features, Parts parts) {
  using Real = RealOf<T>;
  int64_t part = thread_number();
  int64_t feature = take_digit(part, features);
  int64_t row = take_digit(part, call.rows);
  if (part >= parts.parts) return;
  CompensatedSum<Real> total = {};
  int64_t tree = part;
  for (int left = parts.steps_of(part); left > 0; left--, tree += parts.parts) {
    int64_t path = row * call.heads * call.trees + tree;
    unsigned node = unsigned(ends[path] - (tree - 1) * (1 << call.depth));
    const T* root = weight + tree * ((1 << call.depth) - 1) * features + feature;
    const Real* factors = dlogits + path * call.depth;
    Real sum = 0;
    NF_UNROLL_FOUR_TIMES
    for (int level = call.depth - 1; level >= 0; level--) {
      node /= 2;
      sum += factors[level] * Real(root[(node - 1) * uint64_t(features)]);
    }
    total.add(sum);
  }
  store(dx, (part * call.rows + row) * features + feature, total.value());
}

}  // namespace

void path_gradients(Buffer grad, Forest in, Paths paths, Buffer dlogits, Buffer dweights, Buffer dx, Call call,
                    int64_t features, Scratch scratch, Stream stream) {
  int64_t all_trees = call.heads * call.trees;
  int levels = dlogits.data ? call.depth : 1;
  with_widest_loads(in.x.dtype, features, [&](auto element, auto width) {
    using T = decltype(element);
    launch_threads(logit_gradients_kernel<T, decltype(width)::value>,
                   all_trees * levels * in_whole_warps(call.rows) * kDotLanes, stream, call, grad, in, paths,
                   dlogits.as<RealOf<T>>(), dweights, features, levels);
  });
  if (!dx.data || features == 0) return;
  with_element(in.x.dtype, [&](auto element) {
    using T = decltype(element);
    constexpr int kBlocks = 8;  // per multiprocessor: the threads are small, and mostly wait for loads
    int64_t count = call.rows * features;
    Parts parts(all_trees, parts_to_fill(kBlocks, count, stream), 2);
    sum_in_parts<RealOf<T>>(dx, count, parts.parts, scratch, stream, [&](Buffer sums) {
      launch_threads(input_gradient_kernel<T>, count * parts.parts, stream, call, in.weight.as<const T>(),
                     paths.ends.as<const int64_t>(), dlogits.as<const RealOf<T>>(), sums, features, parts);
    });
  });
}

}  // namespace nf
