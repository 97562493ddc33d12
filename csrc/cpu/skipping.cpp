#include "skipping.h"

#include <algorithm>
#include <atomic>

#include "parallel.h"
#include "rules.h"

namespace nf {
namespace {

using namespace rules;

// The costs of a whole call, forward and backward together unless it is inference, to the thread with the most work.
// So both passes come to the same choice.
class Costs {
 public:
  Costs(const Forest& forest, Pass pass, int64_t element_size, int threads)
      : forest_(forest), trains_(pass != Pass::kInference), lanes_(kCacheLine / element_size) {
    Strategy strategy = choose_strategy(forest, Pass::kForward, lanes_);
    SharedSums sums{forest.per_tree ? 0 : forest.output_width(), 0};
    Plan dense = make_plan(forest, Pass::kForward, strategy, sums, element_size, threads);
    int64_t tasks = dense.tasks();
    passes_ = trains_ ? kDenseStepPasses : 1;
    dense_ = dense.cost * passes_;
    pairs_ = double(forest.rows) * forest.trees() / tasks;
    double parameters = double(forest.trees()) * forest.leaves() * (product_width(forest) + 1) / tasks;
    double scanned = double(forest.rows) * product_width(forest) / tasks + (trains_ ? parameters : 0);
    affordable_ = kSkipMargin * dense_ - kSkipSetupCost - kScanCost * scanned;
    fetching_all_ = passes_ * kMemoryCost * parameters;
    probes_ = trains_ && !kept_stride(forest, element_size) ? 2 : 1;  // kept logits tell backward the answer
  }

  // Hard gates: forward follows one path. Backward follows it again, and a side path from each of its nodes.
  bool hard_is_cheaper() const {
    double depth = forest_.depth;
    double visits = depth * (depth + 3) / 2;
    double nodes = visits * visit(forest_.features) + depth * (2 * update(forest_.features) + kHardNodeCost);
    double leaves = (depth + 2) * visit(forest_.outputs) + 2 * update(forest_.outputs);
    return pairs_ * (nodes + leaves) + std::min(fetching_all_, pairs_ * visits * passes_ * fetch()) < affordable_;
  }

  // Soft gates: how many nodes and leaves a row may visit in a tree, on average. Either each visit fetches its
  // parameters from memory, or all are fetched once.
  double most_visits() const {
    double each = mean_visit();
    return std::max(affordable_ / (each + passes_ * fetch()), (affordable_ - fetching_all_) / each) / pairs_;
  }

  // How many visits a thread may spend on finding out.
  double probe_visits() const {
    return (kProbeShare * dense_ / probes_ - kSkipSetupCost) / (visit(forest_.features) + fetch());
  }

 private:
  double visit(int64_t width) const { return visit_cost(width, lanes_); }
  double update(int64_t width) const { return update_cost(width, lanes_); }
  double fetch() const { return kMemoryCost * round_up(std::max(forest_.features, forest_.outputs), lanes_); }

  // At most half of the visits are to leaves.
  double mean_visit() const {
    double node = visit(forest_.features);
    double leaf = visit(0) + update(forest_.outputs);
    if (trains_) {
      node += visit(forest_.features) + 2 * update(forest_.features);
      leaf += visit(forest_.outputs) + update(forest_.outputs);
    }
    return std::max(node, (node + leaf) / 2);
  }

  const Forest& forest_;
  bool trains_;
  int64_t lanes_;
  double passes_;
  double dense_;
  double pairs_;
  double affordable_;
  double fetching_all_;
  int probes_;
};

// Every task walks a sample of its own pairs: a few crowded rows must not hold up the thread that gets them.
template <class T>
bool few_are_reached(const ForestRun<T>& run, const Kernels<T>& kernels, void* workspace) {
  const Forest& forest = run.forest();
  Costs costs(forest, run.pass(), sizeof(T), run.threads());
  double waves = ceil_div(forest.rows, run.plan().wave_rows());
  std::atomic<bool> few = true;
  run.for_tasks(workspace, [&](const Task<T>& task) {
    int64_t pairs = task.rows * task.trees.size();
    int64_t samples = std::min(pairs, std::clamp(pairs / kPairsPerSample, kFewestSamples, kMostSamples));
    double most = std::min(samples * costs.most_visits(), costs.probe_visits() / waves);
    if (few && !kernels.reaches_at_most(task, run.pass() != Pass::kInference, samples, most)) few = false;
  });
  return few;
}

// A dense pass multiplies what a row does not reach by zero, and so shows a NaN or an infinity that skipping would
// hide. In inference, reading all the parameters could cost far more than the call.
template <class T>
bool all_finite(const ForestRun<T>& run, Skipping skipping, const Kernels<T>& kernels) {
  const Forest& forest = run.forest();
  std::atomic<bool> finite = true;
  auto scan = [&](const T* values, int64_t size) {
    if (!values || !finite) return;
    parallel_for(ceil_div(size, kScanGrain), run.threads(), [&](int64_t chunk) {
      Range range = Range{0, size}.take(chunk * kScanGrain, kScanGrain);
      if (!kernels.is_finite(values + range.begin, range.size())) finite = false;
    });
  };
  scan(run.grads().output, forest.rows * forest.output_width());
  if (skipping == Skipping::kAsForwardDid) return finite;
  scan(run.values().input, forest.rows * forest.features);
  scan(run.values().tree_weights, forest.rows * forest.trees());
  if (run.pass() == Pass::kInference) return finite;
  for (auto [member, size] : parameters<T>(forest)) scan(run.values().*member, size);
  return finite;
}

}  // namespace

bool may_skip(const Forest& forest, Pass pass, Skipping skipping, int64_t element_size, int threads) {
  if (skipping == Skipping::kNever || !forest.affine() || !saturates(forest.gate)) return false;
  if (forest.trees() * forest.leaves() > kMostPlaces) return false;
  if (skipping != Skipping::kIfCheaper) return true;
  if (is_hard(forest.gate) && pass == Pass::kInference) return false;  // it has its one path
  Costs costs(forest, pass, element_size, threads);
  if (is_hard(forest.gate)) return costs.hard_is_cheaper();
  int64_t samples = std::min(forest.rows * forest.trees(), kFewestSamples);
  return std::min(costs.most_visits(), costs.probe_visits() / samples) >= forest.depth + 1;
}

template <class T>
bool should_skip(const ForestRun<T>& run, Skipping skipping, const Kernels<T>& kernels, void* workspace) {
  bool must_look = skipping == Skipping::kIfCheaper && !is_hard(run.forest().gate);
  return (!must_look || few_are_reached(run, kernels, workspace)) && all_finite(run, skipping, kernels);
}

template bool should_skip(const ForestRun<float>&, Skipping, const Kernels<float>&, void*);
template bool should_skip(const ForestRun<double>&, Skipping, const Kernels<double>&, void*);

}  // namespace nf
