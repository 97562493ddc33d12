// Grows one axis-aligned tree from gradients and hessians, by histograms of binned features.
#pragma once

#include <cstdint>

namespace nf {

// neuroforest/backends/cpu/grower.py says what each means.
struct GrowthRules {
  int depth;
  int features_per_split;
  int candidates;
  float row_share;
  float rate;
  float penalty;
  float least_hessian;
  float jitter;
};

struct BinnedTable {
  const uint8_t* bins;    // [features, rows]
  const int32_t* counts;  // [features]: how many bins each has
  int64_t rows;
  int features;
};

// Each is [rows, width].
struct Derivatives {
  const float* gradient;
  const float* hessian;
  int width;
};

constexpr int kMostGuides = 8;

struct GrownSplit {
  int32_t feature;
  int32_t last_left_bin;
  int32_t children[2];  // a split's number, or ~leaf
};

struct Growth {
  const float* weights;  // [rows]. A row of weight 0 shapes nothing, and still has its `raw` moved.
  Derivatives guides;    // choose the splits; at most kMostGuides wide
  Derivatives outputs;   // give the leaves' values
  uint64_t seed;
  float* raw;          // [rows, outputs.width]: gets the tree's values added
  GrownSplit* splits;  // [2^depth - 1], filled depth first, left before right
  float* leaves;       // [2^depth, outputs.width], filled from the left
};

// Returns the number of splits.
int grow_tree(const BinnedTable& table, const GrowthRules& rules, const Growth& growth);

}  // namespace nf
