#include "grower.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

namespace nf {
namespace {

constexpr int kBins = 256;
constexpr int kTogether = 4;  // histograms filled in one pass: a single one would wait on its own stores

// SplitMix64. The standard library's distributions differ between its makers.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint32_t below(uint32_t limit) { return (next() >> 32) * limit >> 32; }
  float uniform() { return float(next() >> 40) * 0x1p-24f; }

 private:
  uint64_t next() {
    uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
  }

  uint64_t state_;
};

// The gradients and hessians of some rows, added up.
template <int kWidth>
struct alignas(8) Sums {
  float gradient[kWidth], hessian[kWidth];

  void add(const Sums& other, float sign = 1) {
    Sums result;
    for (int i = 0; i < kWidth; i++) result.gradient[i] = gradient[i] + sign * other.gradient[i];
    for (int i = 0; i < kWidth; i++) result.hessian[i] = hessian[i] + sign * other.hessian[i];
    *this = result;
  }

  float total_hessian() const { return std::accumulate(hessian, hessian + kWidth, 0.f); }

  // Twice the fall in the loss from one Newton step for these rows.
  float gain(float penalty) const {
    float terms[kWidth];
    for (int i = 0; i < kWidth; i++) terms[i] = gradient[i] * gradient[i] / (hessian[i] + penalty);
    return std::accumulate(terms, terms + kWidth, 0.f);
  }
};

struct RowSpan {
  int32_t* first;
  int32_t* last;

  int64_t size() const { return last - first; }
};

// A split looks at runs of 2^shift bins. They start at random, so that the forest as a whole tries every threshold.
struct Candidate {
  int feature = -1, shift = 0, offset = 0, runs = 0;
};

struct Choice {
  float score = 0;
  int feature = -1, last_left_bin = 0;
};

template <int kWidth>
class Grower {
 public:
  Grower(const BinnedTable& table, const GrowthRules& rules, const Growth& growth)
      : table_(table),
        rules_(rules),
        growth_(growth),
        random_(growth.seed),
        rows_(table.rows),
        spare_(table.rows),
        features_(table.features),
        sums_(2 * growth.outputs.width) {
    std::iota(features_.begin(), features_.end(), 0);
  }

  int grow() {
    int64_t used = 0, unused = 0;
    for (int32_t row = 0; row < table_.rows; row++) {
      bool is_used = (growth_.weights[row] > 0) & (random_.uniform() < rules_.row_share);
      rows_[used] = spare_[unused] = row;
      used += is_used;
      unused += !is_used;
    }
    int32_t* middle = rows_.data() + used;
    std::copy_n(spare_.data(), unused, middle);
    node_rows_.resize(used);
    grow_node({rows_.data(), middle}, {middle, middle + unused}, 0);
    return splits_;
  }

 private:
  // Returns the node's number, as its parent names it. The `passive` rows only follow the splits.
  int grow_node(RowSpan active, RowSpan passive, int level) {
    Choice choice = level < rules_.depth && active.size() > 1 ? choose_split(active) : Choice();
    if (choice.feature < 0) return ~make_leaf(active, passive);
    int number = splits_++;
    int32_t* active_middle = partition(active, choice);
    int32_t* passive_middle = partition(passive, choice);
    int left = grow_node({active.first, active_middle}, {passive.first, passive_middle}, level + 1);
    int right = grow_node({active_middle, active.last}, {passive_middle, passive.last}, level + 1);
    growth_.splits[number] = {choice.feature, choice.last_left_bin, {left, right}};
    return number;
  }

  Choice choose_split(RowSpan rows) {
    const Sums<kWidth> total = gather(rows);
    Choice best;
    if (total.total_hessian() < 2 * rules_.least_hessian) return best;
    for (int drawn = 0; drawn < rules_.features_per_split; drawn += kTogether) {
      const int count = std::min(kTogether, rules_.features_per_split - drawn);
      Candidate candidates[kTogether];
      for (int i = 0; i < count; i++) candidates[i] = draw_candidate(drawn + i);
      count == 1   ? fill_histograms<1>(rows, candidates)
      : count == 2 ? fill_histograms<2>(rows, candidates)
      : count == 3 ? fill_histograms<3>(rows, candidates)
                   : fill_histograms<kTogether>(rows, candidates);
      for (int i = 0; i < count; i++) {
        Choice choice = scan(histograms_[i], candidates[i], total);
        if (choice.score > best.score) best = choice;
      }
    }
    return best;
  }

  // Copies the rows' weighted derivatives side by side, and adds them up.
  Sums<kWidth> gather(RowSpan rows) {
    const auto [gradient, hessian, width] = growth_.guides;
    Sums<kWidth> total{};
    float squares = 0;
    for (int64_t i = 0; i < rows.size(); i++) {
      const int64_t row = rows.first[i];
      Sums<kWidth> own{};
      for (int k = 0; k < (kWidth == 1 ? 1 : width); k++) {
        own.gradient[k] = growth_.weights[row] * gradient[row * width + k];
        own.hessian[k] = growth_.weights[row] * hessian[row * width + k];
        squares += own.gradient[k] * own.gradient[k];
      }
      total.add(node_rows_[i] = own);
    }
    chance_gain_ = width * squares / (total.total_hessian() + width * rules_.penalty);
    return total;
  }

  Candidate draw_candidate(int drawn) {
    std::swap(features_[drawn], features_[drawn + random_.below(table_.features - drawn)]);
    const int feature = features_[drawn], last_bin = table_.counts[feature] - 1;
    int shift = 0;
    while (last_bin >> shift >= rules_.candidates) shift++;
    const int offset = random_.below(1 << shift);
    return {feature, shift, offset, ((last_bin + offset) >> shift) + 1};
  }

  template <int kCount>
  void fill_histograms(RowSpan rows, const Candidate* candidates) {
    const uint8_t* columns[kCount];
    int offsets[kCount], shifts[kCount];
    for (int i = 0; i < kCount; i++) {
      columns[i] = table_.bins + candidates[i].feature * table_.rows;
      offsets[i] = candidates[i].offset, shifts[i] = candidates[i].shift;
      std::fill_n(histograms_[i], candidates[i].runs, Sums<kWidth>{});
    }
    for (int64_t at = 0; at < rows.size(); at++) {
      const Sums<kWidth> own = node_rows_[at];
      const int32_t row = rows.first[at];
#pragma GCC unroll 4
      for (int i = 0; i < kCount; i++) histograms_[i][(columns[i][row] + offsets[i]) >> shifts[i]].add(own);
    }
  }

  Choice scan(const Sums<kWidth>* histogram, const Candidate& candidate, const Sums<kWidth>& total) {
    float best = 0;
    int best_run = -1;
    Sums<kWidth> left{};
    for (int run = 0; run + 1 < candidate.runs; run++) {
      left.add(histogram[run]);
      Sums<kWidth> right = total;
      right.add(left, -1);
      const bool is_allowed = std::min(left.total_hessian(), right.total_hessian()) >= rules_.least_hessian;
      const float gain = is_allowed * (left.gain(rules_.penalty) + right.gain(rules_.penalty));
      best_run = gain > best ? run : best_run;
      best = std::max(best, gain);
    }
    best -= total.gain(rules_.penalty);
    if (best_run < 0 || best <= 0) return {};
    int next_run = best_run + 1;  // the threshold goes halfway across the runs that hold no row
    while (next_run + 1 < candidate.runs && histogram[next_run].total_hessian() == 0) next_run++;
    const int first_right_bin = ((best_run + 1 + next_run) << candidate.shift) / 2 - candidate.offset;
    return {best + rules_.jitter * chance_gain_ * random_.uniform(), candidate.feature, first_right_bin - 1};
  }

  // Keeps the rows' order, so that reading a column goes one way through memory.
  int32_t* partition(RowSpan rows, const Choice& choice) {
    const uint8_t* column = table_.bins + choice.feature * table_.rows;
    const int last_left_bin = choice.last_left_bin;
    int32_t *left = rows.first, *right = spare_.data();
    for (const int32_t* at = rows.first; at < rows.last; at++) {
      const int32_t row = *at;
      const bool goes_left = column[row] <= last_left_bin;
      *left = *right = row;
      left += goes_left;
      right += !goes_left;
    }
    std::copy(spare_.data(), right, left);
    return left;
  }

  int make_leaf(RowSpan active, RowSpan passive) {
    const auto [gradient, hessian, width] = growth_.outputs;
    std::fill(sums_.begin(), sums_.end(), 0);
    for (const int32_t* at = active.first; at < active.last; at++) {
      const int64_t row = *at;
      for (int k = 0; k < width; k++) {
        sums_[2 * k] += growth_.weights[row] * gradient[row * width + k];
        sums_[2 * k + 1] += growth_.weights[row] * hessian[row * width + k];
      }
    }
    float* values = growth_.leaves + int64_t(leaves_) * width;
    for (int k = 0; k < width; k++) values[k] = -rules_.rate * sums_[2 * k] / (sums_[2 * k + 1] + rules_.penalty);
    for (RowSpan rows : {active, passive}) {
      for (const int32_t* at = rows.first; at < rows.last; at++) {
        for (int k = 0; k < width; k++) growth_.raw[int64_t(*at) * width + k] += values[k];
      }
    }
    return leaves_++;
  }

  const BinnedTable table_;
  const GrowthRules rules_;
  const Growth growth_;
  Random random_;
  std::vector<int32_t> rows_, spare_, features_;
  std::vector<double> sums_;
  std::vector<Sums<kWidth>> node_rows_;
  Sums<kWidth> histograms_[kTogether][kBins];
  float chance_gain_ = 0;  // of a split of this node's rows that was drawn at random, on average
  int splits_ = 0, leaves_ = 0;
};

}  // namespace

int grow_tree(const BinnedTable& table, const GrowthRules& rules, const Growth& growth) {
  if (growth.guides.width == 1) return Grower<1>(table, rules, growth).grow();
  if (growth.guides.width <= 4) return Grower<4>(table, rules, growth).grow();
  return Grower<kMostGuides>(table, rules, growth).grow();
}

}  // namespace nf
