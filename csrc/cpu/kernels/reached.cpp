// Both passes over only the nodes and leaves that rows reach, which visits.h finds.
#include <limits>

#include "lines.h"
#include "passes.h"
#include "visits.h"

namespace nf::NF_VARIANT {
namespace {

// Takes the task's pairs down, tree after tree, so that a tree's parameters and their gradients stay in the cache.
template <class Arrive>
void descend_all(const Task<Real>& task, Visits& visits, Arrive arrive) {
  auto next = [rows = task.rows](Pair pair) {
    return pair.row + 1 < rows ? Pair{pair.row + 1, pair.tree} : Pair{0, pair.tree + 1};
  };
  int64_t pairs = task.rows * task.trees.size();
  visits.descend({0, task.trees.begin}, pairs, std::numeric_limits<int64_t>::max(), next, arrive);
}

// Gives a function from a visit at a leaf to its place in `output`. It notes their columns in `line`.
auto outputs_of(const Forest& forest, const Level& ends, Real* output) {
  int64_t padded = vectors_for(ends.count) * kLanes;
  if (forest.per_tree || forest.heads > 1) {
    const uint32_t trees = forest.per_tree ? 1 : forest.trees_per_head;
    for (int64_t at = 0; at < padded; at++) ends.line[at] = uint32_t(ends.place[at] >> forest.depth) / trees;
  } else {
    std::memset(ends.line, 0, padded * sizeof(Integer));
  }
  return [rows = Matrix{output, forest.output_width()}, outputs = forest.outputs, ends](int64_t at) {
    return rows[ends.row[at]] + ends.line[at] * outputs;
  };
}

auto lines_of(Real* tensor, int64_t width, const Integer* numbers) {
  return [lines = Matrix{tensor, width}, numbers](int64_t at) { return lines[numbers[at]]; };
}

// Closes the gaps that visits with a `factor` of zero leave. Of the other lists, `row` and `numbers` move with it.
void drop_zeros(Level& level, Real* factor, Integer* numbers) {
  int64_t count = 0;
  for (int64_t at = 0; at < level.count; at += kLanes) {
    Vec factors = load(factor + at);
    Mask chosen = nonzero(factors) & first_lanes(level.count - at);
    compress(level.row + count, IntVec(integers(level.row + at)), chosen);
    compress(numbers + count, IntVec(integers(numbers + at)), chosen);
    compress(factor + count, factors, chosen);
    count += lanes_in(chosen);
  }
  level.count = count;
}

class Backward {
 public:
  explicit Backward(const Task<Real>& task)
      : task_(task),
        forest_(task.forest),
        grads_(task.grads),
        pulls_(grads_.input || grads_.weight || grads_.bias),
        visits_(task, pulls_),
        cleared_(task.continues ? task.trees.end : task.trees.begin) {}

  void run() {
    if (grads_.input) clear(grads_.input, task_.rows * forest_.features);
    descend_all(task_, visits_, [&] {
      const Level& roots = visits_[0];
      clear_up_to(roots.place[roots.count - 1] + 1);
      Level& ends = visits_[forest_.depth];
      if (grads_.reach_matters()) {
        value_leaves(ends);
        for (int level = forest_.depth - 1; level >= 0; level--) value_nodes(visits_[level], visits_[level + 1]);
      }
      if (grads_.tree_weights) write_tree_weight_grads(roots);
      if (grads_.leaves) add_leaf_grads(ends);
      for (int level = 0; pulls_ && level < forest_.depth; level++) add_split_grads(visits_[level]);
    });
  }

 private:
  // Just before their first use, so that the zeros are still in the cache.
  void clear_up_to(int64_t tree) {
    auto clear_trees = [&](Real* grad, int64_t size) {
      if (grad) clear(grad + cleared_ * size, (tree - cleared_) * size);
    };
    if (tree <= cleared_) return;
    clear_trees(grads_.leaves, forest_.leaves() * forest_.outputs);
    clear_trees(grads_.bias, forest_.logits());
    clear_trees(grads_.weight, forest_.logits() * forest_.features);
    cleared_ = tree;
  }

  // A visit's value is the gradient of its reach, and takes the place of `left`.
  void value_leaves(const Level ends) const {
    auto grad = outputs_of(forest_, ends, grads_.output);
    auto leaf = lines_of(task_.values.leaves, forest_.outputs, ends.place);
    if (forest_.outputs == 1) {
      for (int64_t at = 0; at < ends.count; at++) ends.left[at] = *grad(at) * *leaf(at);
      return;
    }
    for (int64_t at = 0; at < ends.count; at += kSummed) {
      store(ends.left + at,
            dot_lines([&](int i) { return grad(at + i); }, [&](int i) { return leaf(at + i); }, forest_.outputs));
    }
  }

  // It also turns `pull` into the gradient of the logit.
  static void value_nodes(const Level level, const Level& children) {
    const Real* left_values = children.left;
    const Real* right_values = children.left + children.from_left;
    for (int64_t at = 0; at < level.count; at += kLanes) {
      Mask went_left = level.goes(level.left, at);
      Mask went_right = level.goes(level.right, at);
      Vec left = expand(left_values, went_left);
      Vec right = expand(right_values, went_right);
      left_values += lanes_in(went_left);
      right_values += lanes_in(went_right);
      store(level.left + at, load(level.left + at) * left + load(level.right + at) * right);
      store(level.pull + at, load(level.pull + at) * (left - right));
    }
  }

  void write_tree_weight_grads(const Level& roots) const {
    const Matrix grad{grads_.tree_weights, forest_.trees()};
    const Real scale = forest_.scale();
    for (int64_t at = 0; at < roots.count; at++) grad[roots.row[at]][roots.place[at]] = scale * roots.left[at];
  }

  void add_leaf_grads(Level& ends) const {
    drop_zeros(ends, ends.reach, ends.place);
    add_lines(lines_of(grads_.leaves, forest_.outputs, ends.place), outputs_of(forest_, ends, grads_.output),
              ends.reach, ends.count, forest_.outputs);
  }

  void add_split_grads(Level& level) const {
    drop_zeros(level, level.pull, level.line);
    const int64_t width = forest_.features;
    auto by_node = [&](Real* tensor) { return lines_of(tensor, width, level.line); };
    auto by_row = [&](Real* tensor) { return lines_of(tensor, width, level.row); };
    if (grads_.input) add_lines(by_row(grads_.input), by_node(task_.values.weight), level.pull, level.count, width);
    if (grads_.weight) add_lines(by_node(grads_.weight), by_row(task_.values.input), level.pull, level.count, width);
    if (grads_.bias) {
      static constexpr Real kOne = 1;
      add_column(lines_of(grads_.bias, 1, level.line), [](int64_t) { return &kOne; }, level.pull, level.count, 0);
    }
  }

  const Task<Real>& task_;
  const Forest& forest_;
  const Tensors<Real>& grads_;
  const bool pulls_;
  Visits visits_;
  int64_t cleared_;  // the parameter gradients of the trees before this one hold sums
};

}  // namespace

void reached_forward(const Task<Real>& task) {
  const Forest& forest = task.forest;
  clear_output(task, {0, task.rows});
  Visits visits(task, false);
  descend_all(task, visits, [&] {
    const Level& ends = visits[forest.depth];
    add_lines(outputs_of(forest, ends, task.values.output), lines_of(task.values.leaves, forest.outputs, ends.place),
              ends.reach, ends.count, forest.outputs);
  });
}

void reached_backward(const Task<Real>& task) { Backward(task).run(); }

bool reaches_at_most(const Task<Real>& task, bool pulls, int64_t samples, int64_t most) {
  // Steps by these two fractions spread evenly over rows and trees, and fall in with no pattern among them.
  constexpr double kRowStep = 0.7548776662466927;
  constexpr double kTreeStep = 0.5698402909980532;
  auto part = [](double turns, int64_t size) { return int64_t((turns - int64_t(turns)) * size); };
  int64_t drawn = 0;
  auto draw = [&](Pair) {
    drawn++;
    return Pair{part(drawn * kRowStep, task.rows), task.trees.begin + part(drawn * kTreeStep, task.trees.size())};
  };
  return Visits(task, pulls).descend(draw({}), samples, most, draw, [] {});
}

bool is_finite(const Real* values, int64_t count) {
  constexpr int kTogether = 4;
  Vec zeros[kTogether] = {};  // or NaN
  int64_t at = 0;
  for (; at + kTogether * kLanes <= count; at += kTogether * kLanes) {
    NF_UNROLL
    for (int i = 0; i < kTogether; i++) zeros[i] += Real(0) * load(values + at + i * kLanes);
  }
  for (; at < count; at += kLanes) zeros[0] += Real(0) * FirstLanes(smaller(kLanes, count - at)).load(values + at);
  return !nonzero(zeros[0] + zeros[1] + zeros[2] + zeros[3]);
}

}  // namespace nf::NF_VARIANT
