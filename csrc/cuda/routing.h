// What the routing ops run: the grouped product, and these kernels, which neuroforest/backends/routing.py describes.
#pragma once

#include "buffer.h"
#include "cuda/grouped.h"

namespace nf {

constexpr int kDigitBits = 8;

void sort_digit(Buffer groups, int64_t rows, int64_t count, int shift, Buffer before, Buffer order, Buffer position,
                Buffer offsets, Scratch scratch, Stream stream);

void gather_rows(Buffer source, Buffer links, Buffer out, int64_t rows, int64_t row_bytes, int64_t slots,
                 int64_t links_per_sample, int64_t lowest_link, Stream stream);

void sum_groups(Buffer rows, Buffer order, Buffer offsets, Buffer out, int64_t groups, int64_t width, Stream stream);

}  // namespace nf
