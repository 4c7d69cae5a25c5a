#include "app/python/binding/binding.h"
#include "core/base/error.h"
#include "gpu/cuda_backend.h"

// NOLINTNEXTLINE: the macro's own code
NB_MODULE(_core, module) {
  using namespace kvlens::python;
  module.attr("version") = KVLENS_VERSION;
  module.attr("PAGE_UNIT") = kvlens::kPageUnit;
  const nb::exception<kvlens::InputError> input(module, "InputError", PyExc_ValueError);
  const nb::exception<kvlens::CudaUnavailable> cuda(module, "CudaUnavailable", PyExc_RuntimeError);
  bind_files(module);
  bind_codecs(module);
  bind_plans(module);
  bind_paged_layers(module);
}
