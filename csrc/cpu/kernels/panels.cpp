#include "panels.h"

#include "cpu/rules.h"
#include "products.h"

namespace nf::NF_VARIANT {
namespace {

// Whether a product is cheaper with its terms across the lanes than with its columns there.
bool prefers_dots(int64_t columns, int64_t terms) {
  return columns * (rules::kDotVectorCost * vectors_for(terms) + rules::kLaneSumCost) < vectors_for(columns) * terms;
}

// A tile's lines are padded, so a product may fill whole vectors of them.
int64_t padded(int64_t count) { return vectors_for(count) * kLanes; }

}  // namespace

Matrix Source::transposed() {
  if (!is_transposed_) rows_to_tile(panel_.rows, panel_.transposed, panel_.count, panel_.width);
  is_transposed_ = true;
  return panel_.transposed;
}

void Source::project(Matrix parameters, const Real* bias, int64_t lines, int64_t column, Matrix tile) {
  int64_t width = parameters.stride;
  if (prefers_dots(panel_.count, width)) {
    Extent extent{lines, panel_.count, width};
    multiply_transposed(parameters, panel_.rows.from(0, column), tile, extent, Write::kOverwrite, bias);
  } else {
    Extent extent{lines, padded(panel_.count), width};
    multiply(as_is(parameters), transposed().from(column), tile, extent, Write::kOverwrite, bias);
  }
}

void Source::correlate(Matrix tile, int64_t lines, int64_t column, Matrix grad, Write write) {
  Extent extent{lines, grad.stride, panel_.count};
  if (prefers_dots(extent.columns, extent.terms)) {
    multiply_transposed(tile, transposed().from(column), grad, extent, write);
  } else {
    multiply(as_is(tile), panel_.rows.from(0, column), grad, extent, write);
  }
}

Sink::Sink(Panel panel, int64_t product_width)
    : panel_(panel), direct_(panel.count * vectors_for(product_width) < product_width * vectors_for(panel.count)) {}

void Sink::combine(Matrix tile, Matrix parameters, int64_t lines, int64_t column, Write write) {
  int64_t width = parameters.stride;
  if (direct_) {
    multiply(transposed(tile), parameters, panel_.rows.from(0, column), {panel_.count, width, lines}, write);
  } else {
    multiply(transposed(parameters), tile, panel_.transposed.from(column), {width, padded(panel_.count), lines}, write);
  }
}

void Sink::finish() {
  if (!direct_) tile_to_rows(panel_.transposed, panel_.rows, panel_.count, panel_.width);
}

void sum_lines(Matrix tile, int64_t lines, int64_t count, Real* totals, Write write) {
  int64_t whole = count / kLanes * kLanes;
  FirstLanes last(count - whole);
  for (int64_t first = 0; first < lines; first += kSummed) {
    Vec sums[kSummed];
    NF_UNROLL
    for (int i = 0; i < kSummed; i++) {
      const Real* line = tile[smaller(first + i, lines - 1)];
      sums[i] = whole < count ? last.load(line + whole) : Vec{};
      for (int64_t k = 0; k < whole; k += kLanes) sums[i] += load(line + k);
    }
    FirstLanes wanted(smaller(kSummed, lines - first));
    Vec found = sum_lanes(sums);
    wanted.store(totals + first, write == Write::kAdd ? wanted.load(totals + first) + found : found);
  }
}

}  // namespace nf::NF_VARIANT
