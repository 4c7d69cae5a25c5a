// A preset on a model, and its place in vLLM's pool.

#include "app/python/binding/binding.h"
#include "core/base/error.h"
#include "core/model/config/config.h"
#include "core/model/config/rope.h"
#include "core/model/weights/weight_files.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/serving/pool_layout.h"

namespace kvlens::python {
namespace {

/// The workbench only warns of this, as people compare models there.
void refuse_other_model(const Preset& preset, const ModelShape& shape) {
  std::vector<ModelIdentity> made_for{preset.tuned_for.value_or(ModelIdentity())};
  for (const SharedCalibration& saved : preset.calibrations) made_for.push_back(saved->model);
  for (const ModelIdentity& model : made_for) {
    if (const auto mismatch = model_mismatch(model, shape))
      throw InputError("the plan {} was made for {}", preset.name, *mismatch);
  }
}

void check_servable(const Plan& plan, const LayerPlan& layer) {
  if (const std::string why = why_not_paged(layer, plan.keep); !why.empty())
    throw InputError("the plan {} cannot be served in layer {}: {}", plan.name, layer.shape.index,
                     why);
  if (layer.ignored) return;
  for_each_codec(layer, [&](Side side, const Codec& codec, const SharedCalibration& saved) {
    if (saved || !codec.needs_fit()) return;
    throw InputError(
        "the plan {} has no calibration for the {}s of layer {}; `kvlens-cli export MODEL --preset "
        "PLAN --to plugin` writes one that has",
        plan.name, name_of(side), layer.shape.index);
  });
}

ServedPlan served_plan(const Preset& preset, const std::string& config_text,
                       const std::string& name,
                       const std::optional<std::filesystem::path>& weights) {
  const Json config = Json::parse(config_text, name + "'s config");
  ModelShape shape = read_model_shape(config, name);
  if (weights && has_weights(*weights)) shape.weights_id = weights_id_of(*weights);
  refuse_other_model(preset, shape);
  // A built-in may ignore other layers on this model.
  ServedPlan served{resolve(is_builtin(preset) ? *find_builtin(preset.name, shape) : preset, shape),
                    {}};
  served.plan.check_fits();
  if (shape.weights_id.empty() && (preset.tuned_for || !preset.calibrations.empty())) {
    served.plan.warnings.emplace_back(
        "The checkpoint's files were not found, so the plan was checked against its shape alone.");
  }
  const TextConfig text(config);
  for (LayerPlan& layer : served.plan.layers) {
    check_servable(served.plan, layer);
    layer = as_served(layer, served.plan.keep);
    served.ropes.push_back(read_rope(text, layer.shape).usual);
  }
  return served;
}

std::vector<int> numbers_of(std::span<const LayerIndex> layers) {
  std::vector<int> numbers;
  for (const LayerIndex layer : layers) numbers.push_back(to_int(layer));
  return numbers;
}

void bind_layers(nb::module_& module) {
  nb::class_<LayerPlan>(module, "Layer")
      .def_prop_ro("index", [](const LayerPlan& of) { return to_int(of.shape.index); })
      .def_prop_ro("kv_heads", [](const LayerPlan& of) { return of.shape.kv_heads; })
      .def_prop_ro("key_dim", [](const LayerPlan& of) { return of.shape.dim.key; })
      .def_prop_ro("value_dim", [](const LayerPlan& of) { return of.shape.dim.value; })
      .def_prop_ro("window", [](const LayerPlan& of) { return of.shape.attention.window; })
      .def_prop_ro("is_quantized", &LayerPlan::has_codec)
      .def_prop_ro("readers", [](const LayerPlan& of) {
        std::vector<int> indices;
        indices.reserve(of.shape.readers.size());
        for (const CacheReader& reader : of.shape.readers) indices.push_back(to_int(reader.index));
        return indices;
      });
}

void bind_layout(nb::module_& module) {
  nb::class_<PageGroup>(module, "PageGroup")
      .def_prop_ro(
          "holds",
          [](const PageGroup& group) {
            return std::array{"packed", "exact", "state"}[static_cast<size_t>(group.holds)];
          })
      .def_ro("window", &PageGroup::window)
      .def_ro("page_tokens", &PageGroup::page_tokens)
      .def_prop_ro("layers", [](const PageGroup& group) { return numbers_of(group.layers); });
  nb::class_<PoolLayout>(module, "PoolLayout")
      .def_ro("block_tokens", &PoolLayout::block_tokens)
      .def_ro("block_bytes", &PoolLayout::block_bytes)
      .def_ro("groups", &PoolLayout::groups);
}

}  // namespace

void bind_plans(nb::module_& module) {
  bind_layers(module);
  bind_layout(module);
  nb::class_<ServedPlan>(module, "Plan")
      .def(nb::new_(&served_plan), nb::arg("preset"), nb::arg("config"), nb::arg("name"),
           nb::arg("weights").none())
      .def_prop_ro("name", [](const ServedPlan& of) { return of.plan.name; })
      .def_prop_ro("warnings", [](const ServedPlan& of) { return of.plan.warnings; })
      .def_prop_ro("keep_first", [](const ServedPlan& of) { return of.plan.keep.first; })
      .def_prop_ro("keep_last", [](const ServedPlan& of) { return of.plan.keep.last; })
      .def_prop_ro("layers", [](const ServedPlan& of) { return of.plan.layers.items(); })
      .def("token_bytes",
           [](const ServedPlan& of, const LayerPlan& layer, int ranks) {
             const TokenSize size = token_size(layer, of.plan.keep, ranks);
             return std::pair(size.packed, size.exact);
           })
      .def("layout",
           [](const ServedPlan& of, int ranks, int64_t state_bytes, int64_t block_tokens) {
             return PoolLayout(of.plan, {ranks, state_bytes, block_tokens});
           });
}

}  // namespace kvlens::python
