#pragma once

// What the parts of kvlens._core share. kvlens/_core.pyi describes the module.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "core/plan/preset/plan.h"
#include "core/runtime/backend/backend.h"

namespace kvlens::python {

namespace nb = nanobind;

/// Any framework's, through DLPack.
using Array = nb::ndarray<nb::ro>;
using Floats = nb::ndarray<nb::numpy, float>;

DType dtype_of(const Array& array);
Device device_of(const Array& array);
/// Of an array that is [heads, tokens, dim].
TensorView view_of(const Array& array);
/// A float32 copy of a tensor on the host.
Floats to_numpy(const TensorView& tensor);

/// A preset, resolved against the model that will run it.
struct ServedPlan {
  Plan plan;
  BySlot<Rope> ropes;
};

void bind_files(nb::module_& module);
void bind_codecs(nb::module_& module);
void bind_plans(nb::module_& module);
void bind_paged_layers(nb::module_& module);

}  // namespace kvlens::python
