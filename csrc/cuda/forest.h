// The forest kernels. neuroforest/backends/gpu/protocol.py says what each computes, and the tensors' shapes.
#pragma once

#include "buffer.h"
#include "gates.h"

namespace nf {

// A kernel walks at most this many of a tree's lowest levels. `roots` stands for whatever lies above them.
constexpr int kSubtreeDepth = 6;
// The most outputs that the fused kernel and the mixing kernel take.
constexpr int kFusedOutputs = 16;
constexpr int kMixOutputs = 4;

struct Call {
  int64_t rows, heads, trees;
  int depth;
  int64_t outputs;
  Gate gate;
};

// How the fused kernel writes a number: one 16-bit value, or a sum of two or three bf16.
enum class Precision { kBFloat16, kFloat16, kTwoPlanes, kThreePlanes };

struct Forest {
  Buffer x, weight, bias, leaves, roots;
};

bool fused_fits(int64_t features, int64_t outputs, Precision precision, Stream stream);
void fused_forward(Forest in, Buffer out, Call call, int64_t features, Precision precision, Scratch scratch,
                   Stream stream);
void fused_backward(Buffer grad, Forest in, Forest grads, Call call, int64_t features, Precision precision,
                    Scratch scratch, Stream stream);

enum class Pass { kOutput, kInputGradient, kParameterGradient };

// How a pass of the fused tier divides its work: warpgroups in a block, and parts of each sum. For tuning the launch
// rules, either can be forced on every later call in the process, until 0 leaves it to the rule again.
struct SweepChoice {
  int warpgroups, parts;
};

void force_sweep(Pass pass, SweepChoice choice);
SweepChoice chosen_sweep(Pass pass, Call call, int64_t features, Precision precision, Stream stream);

// `nodes` is the length of a tree's row in `logits`, which may go on past the levels that are walked.
void reach_forward(Buffer logits, Buffer roots, Buffer out, Call call, int64_t nodes, Stream stream);
void reach_backward(Buffer grad, Buffer logits, Buffer roots, Buffer dlogits, Buffer droots, Call call, int64_t nodes,
                    Stream stream);

// `leaves` and `roots` are fp32, or fp64 with fp64 logits.
struct Mixture {
  Buffer logits, leaves, roots;
};

void mix_forward(Mixture in, Buffer out, Call call, Scratch scratch, Stream stream);
void mix_backward(Buffer grad, Mixture in, Mixture grads, Call call, Scratch scratch, Stream stream);

void oblivious_forward(Mixture in, Buffer out, Call call, Scratch scratch, Stream stream);
void oblivious_backward(Buffer grad, Mixture in, Mixture grads, Call call, Scratch scratch, Stream stream);

void follow_splits(Buffer x, Buffer weight, Buffer bias, Buffer ends, Buffer shares, Call call, int64_t features,
                   Stream stream);
void follow_logits(Buffer logits, Buffer ends, Buffer shares, Call call, bool oblivious, Stream stream);
void retrace(Forest in, Buffer out, Call call, int64_t features, Stream stream);

// The paths of hard trees, each [B, H, T]: what follow_splits gave, and their order by `ends`.
struct Paths {
  Buffer ends, shares, order;
};

// Fills those that are given: `dlogits` (wide [B, H, T, depth]) for the nodes on each path, and the gradients of the
// tree weights, which are `in.roots`, and of x. That of x needs `dlogits`. x, weight and bias share a dtype.
void path_gradients(Buffer grad, Forest in, Paths paths, Buffer dlogits, Buffer dweights, Buffer dx, Call call,
                    int64_t features, Scratch scratch, Stream stream);

}  // namespace nf
