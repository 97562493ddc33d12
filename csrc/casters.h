// Lets a bound function take a tensor as Buffer, any tensor on the right device as Scratch, (device, stream) as
// Stream and a gate's number as Gate.
#pragma once

#include <pybind11/functional.h>
#include <pybind11/pybind11.h>

#include <iterator>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "buffer.h"
#include "gates.h"
#include "trace.h"

namespace nf {

using WithoutGil = pybind11::call_guard<pybind11::gil_scoped_release>;

inline void bind_tracer(pybind11::module_& module) {
  module.def("trace_to", [](Tracer::Note tier, Tracer::Note launch) { tracer = {tier, launch}; });
}

// Python objects that every call needs. They are never released: the module lives as long as the process.
struct TorchNames {
  static constexpr const char* kDTypes[] = {"float32", "float64", "bfloat16", "float16", "int32", "int64", "uint8"};
  PyObject* dtypes[std::size(kDTypes)];
  PyObject* data_ptr = PyUnicode_InternFromString("data_ptr");
  PyObject* dtype = PyUnicode_InternFromString("dtype");
  PyObject* itemsize = PyUnicode_InternFromString("itemsize");
  PyObject* new_empty = PyUnicode_InternFromString("new_empty");
  PyObject* is_contiguous = PyUnicode_InternFromString("is_contiguous");

  TorchNames() {
    auto torch = pybind11::module_::import("torch");
    for (size_t i = 0; i < std::size(kDTypes); i++) dtypes[i] = torch.attr(kDTypes[i]).ptr();
  }

  static const TorchNames& get() {
    PYBIND11_CONSTINIT static pybind11::gil_safe_call_once_and_store<TorchNames> names;
    return names.call_once_and_store_result([] { return TorchNames(); }).get_stored();
  }
};

// A module that was built with other gates than the package's would run one gate as another.
inline bool require_same_gates() {
  pybind11::list built, wanted;
  for (const GateRecord& gate : kGates) built.append(pybind11::make_tuple(gate.name, gate.hard));
  for (pybind11::handle gate : pybind11::module_::import("neuroforest.backends.gates").attr("RECORDS")) {
    wanted.append(pybind11::make_tuple(gate.attr("name"), gate.attr("hard")));
  }
  if (built.equal(wanted)) return true;
  pybind11::str message("the kernels were built with the gates {} of csrc/gates.h, and backends/gates.py has {}");
  throw std::runtime_error(std::string(message.format(built, wanted)));
}

// Unlike object.attr(name)(argument), this makes no bound method and no tuple.
inline pybind11::object call_method(pybind11::handle object, PyObject* name, pybind11::handle argument = {}) {
  PyObject* result = PyObject_CallMethodObjArgs(object.ptr(), name, argument.ptr(), nullptr);
  if (!result) throw pybind11::error_already_set();
  return pybind11::reinterpret_steal<pybind11::object>(result);
}

// A plain struct from a tuple of its fields.
template <class Struct, class... Fields>
struct TupleCaster {
  PYBIND11_TYPE_CASTER(Struct, pybind11::detail::const_name("tuple"));

  bool load(pybind11::handle source, bool) {
    value = std::apply([](Fields... fields) { return Struct{fields...}; }, source.cast<std::tuple<Fields...>>());
    return true;
  }
};

template <class Enum>
struct EnumCaster {
  PYBIND11_TYPE_CASTER(Enum, pybind11::detail::const_name("int"));

  bool load(pybind11::handle source, bool) {
    value = Enum(source.cast<int>());
    return true;
  }
};

}  // namespace nf

namespace pybind11::detail {

template <>
struct type_caster<nf::DType> {
  PYBIND11_TYPE_CASTER(nf::DType, const_name("torch.dtype"));

  bool load(handle source, bool) {
    const auto& names = nf::TorchNames::get();
    for (size_t i = 0; i < std::size(names.dtypes); i++) {
      value = nf::DType(i);
      if (source.ptr() == names.dtypes[i]) return true;
    }
    return false;
  }
};

template <>
struct type_caster<nf::Buffer> {
  PYBIND11_TYPE_CASTER(nf::Buffer, const_name("torch.Tensor | None"));

  bool load(handle source, bool) {
    if (source.is_none()) return true;
    const auto& names = nf::TorchNames::get();
    if (!nf::call_method(source, names.is_contiguous).cast<bool>())
      throw value_error("kernels take contiguous tensors");
    value.data = reinterpret_cast<void*>(nf::call_method(source, names.data_ptr).cast<uintptr_t>());
    // Null stands for None, so a tensor whose storage was freed must not get through.
    if (!value.data && source.attr("numel")().cast<int64_t>() > 0) throw value_error("a tensor has no storage");
    value.dtype = source.attr(names.dtype).cast<nf::DType>();
    return true;
  }
};

template <>
struct type_caster<nf::Stream> {
  PYBIND11_TYPE_CASTER(nf::Stream, const_name("tuple[int, int]"));

  bool load(handle source, bool) {
    auto [device, stream] = source.cast<std::pair<int, uintptr_t>>();
    value = {device, reinterpret_cast<void*>(stream)};
    return true;
  }
};

template <>
struct type_caster<nf::Scratch> {
  PYBIND11_TYPE_CASTER(nf::Scratch, const_name("torch.Tensor"));

  bool load(handle source, bool) {
    value.allocate = [this, source](int64_t bytes) {
      // In the tensor's own dtype, since a keyword argument would double the cost of the call.
      const auto& names = nf::TorchNames::get();
      auto size = source.attr(names.itemsize).cast<int64_t>();
      taken_.push_back(nf::call_method(source, names.new_empty, int_((bytes + size - 1) / size)));
      return reinterpret_cast<void*>(nf::call_method(taken_.back(), names.data_ptr).cast<uintptr_t>());
    };
    return true;
  }

 private:
  std::vector<object> taken_;
};

template <>
struct type_caster<nf::Gate> {
  PYBIND11_TYPE_CASTER(nf::Gate, const_name("int"));

  bool load(handle source, bool) {
    PYBIND11_CONSTINIT static gil_safe_call_once_and_store<bool> compared;
    compared.call_once_and_store_result(nf::require_same_gates);
    int number = source.cast<int>();
    if (number < 0 || number >= nf::kGateCount) throw value_error("no gate has the number " + std::to_string(number));
    value = nf::Gate(number);
    return true;
  }
};

}  // namespace pybind11::detail
