// One codec on one tensor.

#include "app/python/binding/binding.h"
#include "core/plan/fit/fitting.h"
#include "core/plan/preset/codec_yaml.h"
#include "core/plan/preset/preset_library.h"
#include "core/runtime/codec/codec_table.h"
#include "gpu/cuda_backend.h"

namespace kvlens::python {
namespace {

/// Both arrays are dense. `text` is a codec as a preset's `key` or `value` would give it.
void round_trip(const std::string& text, bool is_key, const std::optional<Rope>& rope,
                const Array& from, const Array& to, uintptr_t stream) {
  const Side side = is_key ? Side::key : Side::value;
  const Codec codec = read_codec(YamlEntry::parse(text, "the codec"), side, builtin_presets());
  const Tensor plain{view_of(from), nullptr};
  if (plain.extent.dim > kMaxHeadDim || plain.extent.tokens > kMaxTokens ||
      plain.extent.elements() == 0)
    throw InputError("the tensor must have 1 to {} channels, and 1 to {} tokens", kMaxHeadDim,
                     kMaxTokens);
  if (!codec.is_lossy()) return;
  const TensorView decoded = view_of(to);
  const nb::gil_scoped_release others_may_run;
  const std::unique_ptr<Backend> backend = make_backend(plain.device);
  backend->use_stream(reinterpret_cast<void*>(stream));  // NOLINT(performance-no-int-to-ptr)
  const FittedCodec fitted = fitted_on(codec, codec.needs_fit() ? backend->to_host(plain) : plain,
                                       side, rope.value_or(Rope()));
  backend->decode(fitted, backend->encoded(fitted, plain), decoded);
}

}  // namespace

void bind_codecs(nb::module_& module) {
  module.def("round_trip", round_trip, nb::arg("codec"), nb::arg("is_key"), nb::arg("rope").none(),
             nb::arg("source"), nb::arg("target"), nb::arg("stream"));
  module.def("codec_names", [] {
    std::vector<std::string> names;
    for (const NamedCodec& named : codec_table()) names.push_back(named.name);
    return names;
  });
}

}  // namespace kvlens::python
