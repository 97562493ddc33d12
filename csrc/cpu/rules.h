// Every size and cost by which the CPU forest kernels choose how to work. None changes what they compute.
#pragma once

#include <cstdint>

namespace nf::rules {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = 1024 * kKiB;

// A tile is as many cache lines wide as a register block. It widens where the parameters outgrow the cache, so
// that they are read less often, and narrows where it would itself grow large.
constexpr int64_t kTileLines = 4;
constexpr int64_t kWideTileLines = 16;
constexpr int64_t kWideProduct = 256;  // features plus outputs
constexpr int64_t kCachedBytes = 256 * kKiB;
constexpr int64_t kMaxTileBytes = 4 * kMiB;

// A step takes enough shallow trees to fill the register blocks, or the transposes where logits are given.
constexpr int64_t kStepLeaves = 64;
constexpr int64_t kStepGivenLogits = 32;
constexpr int64_t kMaxStepLines = 512;
// Per-tree outputs are transposed at least this many columns at a time.
constexpr int64_t kSpanColumns = 32;
// From this depth on, leaf_reach takes each tree of each row as a row, and so reads and writes in order.
constexpr int kOwnRowDepth = 4;

// In a product, a chunk of one operand stays in the first-level cache while a chunk of the other passes over it.
constexpr int64_t kChunkTerms = 128;
constexpr int64_t kChunkLines = 264;
// With a tree in each lane, parameters are transposed this many vectors at a time.
constexpr int64_t kChunkVectors = 256;

// Hard axis-aligned trees with up to this many splits for each SIMD lane are swept whole. In larger ones each row
// takes its own path. Soft ones have a split in each lane up to this many rows.
constexpr int64_t kSweptSplitsPerLane = 32;
constexpr int64_t kFewAxisRows = 4;

// Partial sums and tiles stay under these sizes, unless one task alone needs more.
constexpr int64_t kMaxPartialBytes = 64 * kMiB;
constexpr int64_t kMaxScratchBytes = 256 * kMiB;
constexpr int64_t kRowPartialBytes = 2 * kMiB;  // per tree group
// A running sum over more rows than this would lose digits.
constexpr int64_t kMaxGroupRows = 8192;

// Recomputing a logit costs a multiply-add per feature, so more features justify keeping more.
constexpr int64_t kKeptBytesPerFeature = 64 * kKiB;
constexpr int64_t kMaxKeptBytes = 64 * kMiB;

// Factored oblivious trees. A block of rows has its gates worked out together, and a chunk shares transposed leaves.
constexpr int kLowerLevels = 3;
constexpr int kMostUpperLevels = 7;
constexpr int kMostInterleaved = 10;            // levels, or outputs
constexpr int64_t kMostFactoredLeaves = 4096;   // times outputs
constexpr int64_t kCachedFactoredLeaves = 512;  // more of them leave the first-level cache
constexpr int64_t kFactoredBlockRows = 8;
constexpr int64_t kFactoredChunkRows = 256;

// Skipping. Pairs of a row and a tree go down in batches, whose visits fill lists.
constexpr int64_t kFirstPairs = 16;
constexpr int64_t kMostPairs = 128;
constexpr int64_t kFewestVisits = 8192;
constexpr int64_t kMostPlaces = 1 << 30;  // leaves in all trees, which the lists number in 32 bits
// With soft gates, a sample of the pairs tells whether to skip. It may cost this share of the dense call.
constexpr double kProbeShare = 0.02;
constexpr int64_t kPairsPerSample = 128;
constexpr int64_t kFewestSamples = 16;
constexpr int64_t kMostSamples = 256;
// Skipping must promise to cost at most this share, since neither the sample nor the costs are exact.
constexpr double kSkipMargin = 0.8;
constexpr double kUsualPaths = 4;  // in a tree, for sharing out the work before the sample is taken
constexpr int64_t kScanGrain = 1 << 17;

// Costs, in multiply-adds of a large product.
constexpr double kGateCost = 16;
constexpr double kLineCost = 4;            // per lane, of a product's loads and stores for one line of a tile
constexpr double kMemoryCost = 16;         // of an element that is read from memory or summed
constexpr double kTransposeCost = 8;       // of an element
constexpr double kLoneTermCost = 3;        // of a multiply-add that loads both of its factors
constexpr double kTurnCost = 200;          // of a level on one path, beside its dot product
constexpr double kThreadCost = 3e5;        // of waking the team
constexpr double kBackwardPasses = 3;      // of a backward pass, in forward passes
constexpr double kDenseStepPasses = 3.8;   // of forward and backward together
constexpr double kFactoredTermCost = 1.3;  // of a leaf's value in a factored tree
constexpr double kUncachedFactor = 2.7;    // by which that grows outside the first-level cache
constexpr double kFactoredRowCost = 100;   // of a row there, beside its leaves and gates
constexpr double kVisitCost = 220;         // of a row at a node or a leaf, when nodes are skipped
constexpr double kUpdateCost = 200;        // of adding a line to a sum there
constexpr double kPickedTermCost = 5;      // of each term in either
constexpr double kHardNodeCost = 900;      // of a node on a hard path in backward, whose sums are short and irregular
constexpr double kScanCost = 6;            // of looking whether an element is finite
constexpr double kSkipSetupCost = 4e5;     // of a plan and its memory

// Costs, in vector multiply-adds, of a product whose terms lie across the lanes.
constexpr double kDotVectorCost = 1.5;
constexpr double kLaneSumCost = 6;

// A transpose moves a block one element at a time when it would fill no more vectors than this.
constexpr int64_t kFewVectors = 3;
// It fetches rows from memory at most this many columns ahead.
constexpr int64_t kFetchedColumns = 256;
// Adding fewer elements of partial sums than this does not repay waking a thread.
constexpr int64_t kSumGrain = 32768;

}  // namespace nf::rules
