// Called through ctypes, so that the module's Python interface is exactly the shipped one.
#include "fibres.h"

extern "C" __attribute__((visibility("default"))) void configure(int architecture, int multiprocessors,
                                                                 int shared_bytes, int reverse, int edge_blocks) {
  emulator::settings = {architecture, multiprocessors, shared_bytes, reverse != 0, edge_blocks};
}
