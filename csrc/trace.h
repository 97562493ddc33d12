// How launches describe themselves to the debug log. The other side is neuroforest/backends/trace.py.
#pragma once

#include <functional>
#include <string>

namespace nf {

// Both are empty unless this thread's call is traced. They call into Python, and take the GIL for it.
struct Tracer {
  using Note = std::function<void(const std::string&)>;
  Note note_tier, note_launch;
};

inline thread_local Tracer tracer;

}  // namespace nf
