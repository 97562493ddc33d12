// DeepTab's penalty, level by level. neuroforest/peers/deeptab_penalty.py says why some steps call back into torch.
#include <pybind11/functional.h>
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "forest.h"

namespace nf {
namespace {

constexpr double kEpsilon = 1e-6;

template <class T>
using Array = pybind11::array_t<T, pybind11::array::c_style>;
using Indices = Array<int64_t>;
template <class T>
using Gates = std::pair<Array<T>, Array<T>>;  // logits, and their sigmoids

// A row, and a node that some of it reaches. Nodes are counted from the left of their level.
template <class T>
struct Visit {
  int64_t row, node;
  T mass, passed[2];
};

struct Totals {
  double mass = 0, passed[2] = {};
  int64_t visits = 0;
};

template <class T>
class Walk {
 public:
  using PickGates = std::function<Gates<T>(Indices nodes, Indices cells)>;
  using SumRows = std::function<Array<T>(Array<T> table)>;

  // `top` is [rows, nodes] for the first levels. For the others, `pick_gates` gives some cells of such a table, and
  // gets whole blocks of both nodes and cells. Returns the penalty, and its derivative by the mass of each leaf.
  static std::pair<double, Array<T>> run(const Gates<T>& top, const PickGates& pick_gates, int64_t block,
                                         const SumRows& sum_rows, const std::vector<Indices>& samples,
                                         const std::vector<double>& level_weights) {
    Walk walk(top.first.shape(0), block);
    for (size_t level = 0; level < samples.size(); level++) {
      const bool is_in_top = 2 * walk.width() - 1 <= top.first.shape(1);
      is_in_top ? walk.split_by_table(top) : walk.split_by_picking(pick_gates);
      walk.penalise(samples[level], walk.masses(samples[level], sum_rows), T(-level_weights.at(level) / 2));
      walk.descend();
    }
    Array<T> slopes(walk.width());
    std::copy(walk.slopes_.begin(), walk.slopes_.end(), slopes.mutable_data());
    return {walk.penalty_, slopes};
  }

 private:
  struct Masses {
    std::vector<T> child, parent;  // of each sample
  };

  Walk(int64_t rows, int64_t block) : rows_(rows), block_(block) {
    for (int64_t row = 0; row < rows; row++) visits_.push_back({row, 0, 1, {}});
  }

  int64_t width() const { return slopes_.size(); }
  int64_t in_blocks(int64_t count) const { return round_up(count, block_); }

  static void split(Visit<T>& visit, const Gates<T>& gates, int64_t cell) {
    const T soft = gates.second.data()[cell], left = (T(gates.first.data()[cell] > 0) + soft) - soft;
    visit.passed[0] = visit.mass * left;
    visit.passed[1] = visit.mass * (1 - left);
  }

  void split_by_table(const Gates<T>& top) {
    for (Visit<T>& visit : visits_) split(visit, top, visit.row * top.first.shape(1) + width() - 1 + visit.node);
  }

  void split_by_picking(const PickGates& pick_gates) {
    std::vector<int64_t> column(width(), -1), nodes, cells(in_blocks(visits_.size()));
    for (const Visit<T>& visit : visits_) {
      if (column[visit.node] >= 0) continue;
      column[visit.node] = nodes.size();
      nodes.push_back(width() - 1 + visit.node);
    }
    nodes.resize(in_blocks(nodes.size()));
    for (size_t i = 0; i < visits_.size(); i++) cells[i] = visits_[i].row * nodes.size() + column[visits_[i].node];
    const Gates<T> gates = pick_gates(Indices(nodes.size(), nodes.data()), Indices(cells.size(), cells.data()));
    for (size_t i = 0; i < visits_.size(); i++) split(visits_[i], gates, i);
  }

  // The order of a sum decides its last bit, which the slope magnifies near a share of 1/2 or 1. Two terms have no
  // order.
  Masses masses(const Indices& sample, const SumRows& sum_rows) const {
    std::vector<Totals> totals(width());
    for (const Visit<T>& visit : visits_) {
      Totals& node = totals[visit.node];
      node.mass += visit.mass;
      for (int side : {0, 1}) node.passed[side] += visit.passed[side];
      node.visits++;
    }
    Masses found{std::vector<T>(sample.size()), std::vector<T>(sample.size())};
    std::vector<int64_t> delicate;
    for (int64_t i = 0; i < sample.size(); i++) {
      const int64_t child = sample.data()[i];
      const Totals& node = totals.at(child / 2);
      found.child[i] = node.passed[child % 2];
      found.parent[i] = node.mass;
      if (node.visits > 2 && found.child[i] > (node.mass + kEpsilon) / 3) delicate.push_back(i);
    }
    if (!delicate.empty()) sum_in_order(sample, delicate, sum_rows, found);
    return found;
  }

  // DeepTab's order is torch's for a table [rows, samples]. A column in a whole block may move to another such.
  void sum_in_order(const Indices& sample, const std::vector<int64_t>& delicate, const SumRows& sum_rows,
                    Masses& found) const {
    const bool packs = delicate.back() < sample.size() / block_ * block_;
    const int64_t columns = packs ? in_blocks(delicate.size()) : sample.size();
    std::vector<int64_t> column(2 * width(), -1);
    for (size_t i = 0; i < delicate.size(); i++) column[sample.data()[delicate[i]]] = packs ? i : delicate[i];
    Array<T> table({rows_, columns});
    T* cells = table.mutable_data();
    std::fill_n(cells, table.size(), T(0));
    for (bool of_parents : {false, true}) {
      for (const Visit<T>& visit : visits_) {
        for (int side : {0, 1}) {
          const int64_t place = column[2 * visit.node + side];
          if (place >= 0) cells[visit.row * columns + place] = of_parents ? visit.mass : visit.passed[side];
        }
      }
      const Array<T> sums = sum_rows(table);
      for (int64_t i : delicate) (of_parents ? found.parent : found.child)[i] = sums.data()[column[sample.data()[i]]];
    }
  }

  // A leaf's mass is part of every mass above it, so the derivatives add up along its path.
  void penalise(const Indices& sample, const Masses& masses, T weight) {
    std::vector<double> slopes(2 * width());
    for (size_t child = 0; child < slopes.size(); child++) slopes[child] = slopes_[child / 2];
    for (size_t i = 0; i < masses.child.size(); i++) {
      const T parent = masses.parent[i] + T(kEpsilon), exact = masses.child[i] / parent;
      const T share = std::clamp(exact, T(kEpsilon), T(1 - kEpsilon)), rest = 1 - share;
      penalty_ += weight * std::log(share * rest);
      if (exact < share || exact > share) continue;  // NaN goes on
      const T slope = weight * (1 / share - 1 / rest) / parent;
      const int64_t child = sample.data()[i];
      slopes[child] += double(slope) - slope * share;
      slopes[child ^ 1] -= slope * share;
    }
    slopes_ = std::move(slopes);
  }

  void descend() {
    std::vector<Visit<T>> below;
    below.reserve(2 * visits_.size());
    for (const Visit<T>& visit : visits_) {
      for (int side : {0, 1}) {
        if (visit.passed[side] != 0) below.push_back({visit.row, 2 * visit.node + side, visit.passed[side], {}});
      }
    }
    visits_ = std::move(below);
  }

  int64_t rows_, block_;
  std::vector<Visit<T>> visits_;   // to this level
  std::vector<double> slopes_{0};  // of the penalty so far, by the mass of each node in this level
  double penalty_ = 0;
};

}  // namespace

void bind_deeptab(pybind11::module_& module) {
  module.def("deeptab_penalty_fp32", &Walk<float>::run);
  module.def("deeptab_penalty_fp64", &Walk<double>::run);
}

}  // namespace nf
