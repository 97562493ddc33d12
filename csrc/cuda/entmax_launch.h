#pragma once

#include "buffer.h"

namespace nf {

// neuroforest/backends/entmax.py describes the call.
void entmax(Buffer scores, Buffer grad, Buffer out, Buffer solution, bool solved, int64_t rows, int64_t length,
            int64_t columns, int power, Stream stream);

}  // namespace nf
