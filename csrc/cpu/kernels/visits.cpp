#include "visits.h"

#include "gate_math.h"
#include "lines.h"

namespace nf::NF_VARIANT {
namespace {

Level level_at(Real* first, int64_t capacity) {
  static_assert(sizeof(Level) == (2 + kVisitFields) * sizeof(int64_t));
  Matrix lists{first, capacity};
  auto whole = [&](int list) { return reinterpret_cast<Integer*>(lists[list]); };
  return {0, 0, whole(0), whole(1), whole(2), lists[3], lists[4], lists[5], lists[6]};
}

void pad(const Level& level) {
  std::memset(level.row + level.count, 0, kVectorBytes);
  std::memset(level.place + level.count, 0, kVectorBytes);
  store(level.reach + level.count, Vec{});
}

// Appends the children on one side. Returns the new length of their level.
int64_t add_children(const Level parents, const Real* side, Integer offset, const Level children) {
  int64_t count = children.count;
  for (int64_t at = 0; at < parents.count; at += kLanes) {
    Mask chosen = parents.goes(side, at);
    compress(children.row + count, integers(parents.row + at), chosen);
    compress(children.place + count, 2 * integers(parents.place + at) + offset, chosen);
    compress(children.reach + count, load(parents.reach + at) * load(side + at), chosen);
    count += lanes_in(chosen);
  }
  return count;
}

}  // namespace

Visits::Visits(const Task<Real>& task, bool pulls)
    : task_(task), pulls_(pulls), scale_(task.forest.scale()), capacity_(visit_capacity(task.forest)) {
  levels_[0] = level_at(task.scratch.pool, capacity_);
}

int64_t Visits::fill_levels(int64_t roots) {
  auto length = [](int64_t count) { return (vectors_for(count) + 1) * kLanes; };
  int64_t used = length(roots);
  levels_[0].count = roots;
  pad(levels_[0]);
  remaining_ -= roots;
  for (int number = 0; number < task_.forest.depth; number++) {
    const Level& level = levels_[number];
    find_logits(level, number);
    int64_t count = apply_gates(level);
    remaining_ -= count;
    if (remaining_ < 0 || used + length(count) > capacity_) return capacity_ + 1;
    Level& next = levels_[number + 1] = level_at(task_.scratch.pool + used, capacity_);
    next.from_left = next.count = add_children(level, level.left, 0, next);
    next.count = add_children(level, level.right, 1, next);
    pad(next);
    used += length(count);
  }
  return used;
}

// They wait in `left` for their gates.
void Visits::find_logits(const Level& visits, int number) const {
  const Level level = visits;
  const Matrix weight{task_.values.weight, task_.forest.features};
  const Matrix x{task_.values.input, task_.forest.features};
  const Integer above = (Integer{1} << number) - 1;
  const Integer nodes = task_.forest.logits();
  for (int64_t at = 0; at < level.count; at += kLanes) {
    IntVec place = integers(level.place + at);
    integers(level.line + at) = (place >> number) * nodes + above + (place & above);
  }
  for (int64_t at = 0; at < level.count; at += kSummed) {
    auto split = [&](int i) { return weight[level.line[at + i]]; };
    store(level.left + at, dot_lines(split, [&](int i) { return x[level.row[at + i]]; }, x.stride));
  }
  if (const Real* bias = task_.values.bias) {
    for (int64_t at = 0; at < level.count; at++) level.left[at] += bias[level.line[at]];
  }
}

// Returns the number of children to visit.
int64_t Visits::apply_gates(const Level& visits) const {
  int64_t children = 0;
  with_gate(task_.forest.gate, [&, level = visits, pulls = pulls_](auto tag) {
    for (int64_t at = 0; at < level.count; at += kLanes) {
      Split<Vec> gate = gate_of<tag.value>(load(level.left + at));
      store(level.left + at, gate.left);
      store(level.right + at, gate.right);
      store(level.pull + at, pulls ? load(level.reach + at) * gate.slope : Vec{});
      children += lanes_in(level.goes(level.left, at)) + lanes_in(level.goes(level.right, at));
    }
  });
  return children;
}

}  // namespace nf::NF_VARIANT
