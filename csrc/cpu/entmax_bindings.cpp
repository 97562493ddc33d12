// entmax: the distributions are cut into tasks that fit the cache, and each thread takes a stretch of those.
#include <algorithm>

#include "casters.h"
#include "entmax.h"
#include "huge_pages.h"
#include "isa.h"
#include "parallel.h"

namespace nf {
namespace {

constexpr int64_t kVectorBytes = 64;  // the widest
constexpr int64_t kPanelBytes = 512 << 10;
constexpr int64_t kMostStrips = 16;
constexpr int64_t kFewestScoresForThreads = 1 << 15;

struct EntmaxTensors {
  Buffer scores, grad, out, solution;
};

template <class T>
void run_entmax(const EntmaxTensors& tensors, bool solved, EntmaxSizes sizes, Scratch& scratch, Isa isa, int threads) {
  constexpr int64_t kLanes = kVectorBytes / sizeof(T);
  const bool side_by_side = sizes.columns > 1;
  const int64_t length = sizes.length, distributions = sizes.rows * sizes.columns;
  const int64_t neighbours = side_by_side ? sizes.columns : sizes.rows;
  // Side by side, a wider task reads longer pieces of memory.
  const int64_t strips = side_by_side ? std::clamp<int64_t>(kPanelBytes / kVectorBytes / length, 1, kMostStrips) : 1;
  const int64_t width = std::min(strips * kLanes, round_up(neighbours, kLanes));
  const int64_t tasks_per_row = ceil_div(neighbours, width), tasks = distributions / neighbours * tasks_per_row;
  const int64_t workers = distributions * length < kFewestScoresForThreads ? 1 : std::min<int64_t>(threads, tasks);

  const int64_t panel_size = width * (length + 1), per_worker = panel_size * (tensors.grad.data ? 2 : 1);
  T* memory = scratch.take<T>(workers * per_worker);
  const auto kernel = kernels_for<T>(isa).entmax;
  prefer_huge_pages(tensors.out.data, distributions * length * sizeof(T));

  pybind11::gil_scoped_release release;
  parallel_for(workers, threads, [&](int64_t worker) {
    const Range own = share_of(tasks, worker, workers);
    for (int64_t task = own.begin; task < own.end; task++) {
      const int64_t row = task / tasks_per_row, first = task % tasks_per_row * width;
      const int64_t offset = side_by_side ? row * length * neighbours + first : first * length;
      T* tops = tensors.solution.data ? tensors.solution.as<T>() + row * neighbours + first : nullptr;
      kernel({tensors.scores.as<T>() + offset, tensors.grad.data ? tensors.grad.as<T>() + offset : nullptr,
              tensors.out.as<T>() + offset, tops, tops ? tops + distributions : nullptr, solved,
              std::min(width, neighbours - first), length, sizes.columns, sizes.power, memory + worker * per_worker,
              panel_size});
    }
  });
}

// neuroforest/backends/entmax.py describes the call.
void entmax(Buffer scores, Buffer grad, Buffer out, Buffer solution, bool solved, int64_t rows, int64_t length,
            int64_t columns, int power, Scratch scratch, std::pair<int, int> launch) {
  auto run_as = scores.dtype == DType::kFloat64 ? run_entmax<double> : run_entmax<float>;
  run_as({scores, grad, out, solution}, solved, {rows, length, columns, power}, scratch, Isa(launch.first),
         launch.second);
}

}  // namespace

void bind_entmax(pybind11::module_& module) { module.def("entmax", &entmax); }

}  // namespace nf
