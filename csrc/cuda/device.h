#pragma once

#include <string>

#include "buffer.h"

namespace nf {

// Why this build cannot run on the device, or an empty string if it can.
std::string try_device(Stream stream);

}  // namespace nf
