// The output of axis-aligned trees: every split in the tables' order for soft trees, and one path for hard ones.
#include "cuda/axis_walk.cuh"

namespace nf {
namespace {

constexpr int kWideLeaf = 8;  // outputs that one walk keeps in registers, where a leaf has several

// A left child comes next in the tables, so its reach stays in registers. A right child's waits on the stack.
template <class Real, int kWidth>
NF_INLINE void walk_soft_tree(const AxisTables<Real>& tables, int tree, AxisSpan span, LaneTile<Real> x,
                              LaneTile<Real> stack, int first_output, LaneRows<Real>* sums) {
  auto add_leaf = [&](int leaf, const LaneRows<Real>& reach) {
    const Real* values = tables.values_of(leaf) + first_output;
    NF_UNROLL
    for (int output = 0; output < kWidth; output++) {
      Real value = output == 0 || first_output + output < tables.width ? values[output] : Real(0);
      NF_UNROLL
      for (int i = 0; i < kLaneRows<Real>; i++) sums[output].at[i] += reach.at[i] * value;
    }
  };
  LaneRows<Real> reach = filled(Real(1));
  if (span.first == span.end) return add_leaf(span.first + tree, reach);

  int next_feature = tables.feature(span.first);  // a step ahead, so that the load of x does not wait for it
  NF_KEEP_LOOP
  for (int number = span.first; number < span.end; number++) {
    LaneRows<Real> values = x[next_feature];
    next_feature = tables.feature(min(number + 1, span.end - 1));
    const AxisSplit& entry = tables.splits[number];
    int left = entry.children[0], right = entry.children[1], slot = entry.slot;
    Sides<Real> sides = tables.sides(tables.soft_split(number), values);
    int level = bounded(slot >> 1, tables.depth - 1);
    if (slot & 1) reach = stack[level];
    LaneRows<Real> on_right = times(reach, sides.right);
    reach = times(reach, sides.left);
    if (left < 0) add_leaf(tables.leaf_of(left), reach);
    if (right < 0) {
      add_leaf(tables.leaf_of(right), on_right);
    } else {
      stack[level + 1] = on_right;
    }
  }
}

template <class Real, int kWidth>
__global__ void __launch_bounds__(32 * kAxisWarps)
    soft_axis_kernel(SoftWarps warps, AxisTables<Real> tables, Real* x_tiles, Real* out_tiles) {
  if (!warps.has_work()) return;
  int64_t tile = warps.number();
  int part = int(take_digit(tile, warps.parts.parts));
  LaneTile<Real> x(x_tiles, tile, tables.features), out(out_tiles, warps.number(), tables.outputs);
  LaneTile<Real> stack(reinterpret_cast<Real*>(warps.stack()), 0, 0);
  out.clear(tables.outputs);
  for (int tree = part; tree < tables.trees; tree += int(warps.parts.parts)) {
    AxisSpan span = tables.span(tree);
    NF_KEEP_LOOP
    for (int first = 0; first < tables.width; first += kWidth) {
      LaneRows<Real> sums[kWidth] = {};
      walk_soft_tree<Real, kWidth>(tables, tree, span, x, stack, first, sums);
      NF_UNROLL
      for (int output = 0; output < kWidth; output++) {
        if (first + output >= tables.width) break;
        LaneRows<Real> total = out[span.column + first + output];
        NF_UNROLL
        for (int i = 0; i < kLaneRows<Real>; i++) total.at[i] += sums[output].at[i];
        out[span.column + first + output] = total;
      }
    }
  }
}

// A thread takes one row through a part of the trees, and gives either the output or the leaves' numbers.
template <class Real>
__global__ void __launch_bounds__(kThreads)
    hard_axis_kernel(AxisTables<Real> tables, Real* x, Real* out, int64_t* ends, int64_t rows, int parts) {
  constexpr int64_t kApart = kTileRows<Real>;
  int64_t tile = thread_number();
  int place = int(take_digit(tile, kApart)), part = int(take_digit(tile, parts));
  int64_t row = tile * kApart + place;
  if (row >= rows) return;
  x += tile * tables.features * kApart + place;
  if (!ends) {
    out += (tile * parts + part) * tables.outputs * kApart + place;
    for (int column = 0; column < tables.outputs; column++) out[column * kApart] = 0;
  }
  for (int tree = part; tree < tables.trees; tree += parts) {
    AxisSpan span = tables.span(tree);
    int node = span.first < span.end ? span.first : ~(span.first + tree);
    // A child comes after its parent, so this ends whatever the tables hold.
    for (int parent = -1; node > parent && node < span.end;) {
      parent = node;
      const AxisSplit& entry = tables.splits[parent];
      int left = entry.children[0], right = entry.children[1], offset = tables.words ? entry.categories : -1;
      Real limit = tables.threshold[parent], value = *in_column(x, tables.feature(parent));
      node = tables.goes_left(value, limit, offset, value != value && entry.gap_left > 0) ? left : right;
    }
    if (ends) {
      ends[row * tables.trees + tree] = tables.leaf_of(node);
      continue;
    }
    const Real* values = tables.values_of(tables.leaf_of(node));
    Real* total = out + span.column * kApart;
    NF_KEEP_LOOP
    for (int output = 0; output < tables.width; output++, total += kApart) *total += values[output];
  }
}

template <class Real>
void follow_hard_trees(AxisForest in, Buffer out, Buffer ends, AxisSizes sizes, Scratch& scratch, Stream stream) {
  AxisTables<Real> tables(in, sizes);
  Real* x = as_tiles<Real>(in.x, sizes.rows, sizes.features, scratch, stream);
  int64_t padded_rows = count_tiles<Real>(sizes.rows) * kTileRows<Real>;
  AxisWork work{padded_rows, sizes.trees, sizes.trees * sizes.width, out.data ? sizes.outputs : 0};
  int64_t parts = axis_parts(work, divide_up<int64_t>(sizes.rows, 32), kHardAxisWarps, stream).parts;
  sum_in_tiles<Real>(out, sizes.rows, sizes.outputs, parts, scratch, stream, [&](Real* sums) {
    launch_threads(hard_axis_kernel<Real>, padded_rows * parts, stream, tables, x, sums, ends.as<int64_t>(), sizes.rows,
                   int(parts));
  });
}

template <class Real>
void walk_soft_trees(AxisForest in, Buffer out, AxisSizes sizes, Scratch& scratch, Stream stream) {
  AxisTables<Real> tables(in, sizes);
  Real* x = as_tiles<Real>(in.x, sizes.rows, sizes.features, scratch, stream);
  int64_t tiles = count_tiles<Real>(sizes.rows), levels = sizes.depth + 1;
  AxisWork work{tiles * kTileRows<Real>, sizes.trees, sizes.splits + sizes.trees * sizes.width, sizes.outputs, levels};
  Parts parts = axis_parts(work, tiles, kSoftAxisWarps, stream);
  SoftWarps warps(tiles, parts, 0, levels * 32 * sizeof(LaneRows<Real>), scratch, stream);
  sum_in_tiles<Real>(out, sizes.rows, sizes.outputs, parts.parts, scratch, stream, [&](Real* sums) {
    warps.start(sizes.width == 1 ? soft_axis_kernel<Real, 1> : soft_axis_kernel<Real, kWideLeaf>, stream, tables, x,
                sums);
  });
}

}  // namespace

void axis_forward(AxisForest in, Buffer out, AxisSizes sizes, Scratch scratch, Stream stream) {
  with_real(in.leaves.dtype, [&](auto real) {
    if (in.sharpness.data) return walk_soft_trees<decltype(real)>(in, out, sizes, scratch, stream);
    follow_hard_trees<decltype(real)>(in, out, {}, sizes, scratch, stream);
  });
}

void axis_ends(AxisForest in, Buffer ends, AxisSizes sizes, Scratch scratch, Stream stream) {
  with_real(in.leaves.dtype,
            [&](auto real) { follow_hard_trees<decltype(real)>(in, {}, ends, sizes, scratch, stream); });
}

}  // namespace nf
