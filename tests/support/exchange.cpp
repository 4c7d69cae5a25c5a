#include "tests/support/exchange.h"

#include "core/base/text.h"

namespace kvlens::test {

ModelShape llama(int layers) {
  ModelShape shape = model_shape(layers);
  shape.type = "llama";
  return shape;
}

Imported imported(const std::string& text, const ModelShape& shape, const std::string& name) {
  return import_preset({name, text}, shape);
}

Plan plan_of(const std::string& text, const ModelShape& shape, const std::string& name) {
  return resolve(imported(text, shape, name).preset, shape);
}

std::vector<std::string> diagnostics(const std::string& text, const ModelShape& shape) {
  std::vector<std::string> lines;
  for (const Diagnostic& diagnostic : audit(imported(text, shape), shape))
    lines.push_back(diagnostic.located());
  return lines;
}

std::string refusal(const std::string& text) {
  return input_error([&] { imported(text); });
}

const Fit& fit_in(const LayerPlan& layer, Side side) {
  if (const Fit* fit = saved_fit(layer, side)) return *fit;
  throw std::logic_error("the layer has no saved fit");
}

std::vector<int> unquantized(const Plan& plan) {
  return to_ints(layers_where(plan, std::not_fn(&LayerPlan::quantized)));
}

std::vector<BySide<Codec>> codecs_in_effect(const Plan& plan) {
  std::vector<BySide<Codec>> codecs;
  codecs.reserve(plan.layers.size());
  for (const LayerPlan& layer : plan.layers)
    codecs.push_back(layer.quantized() ? layer.codecs : BySide<Codec>());
  return codecs;
}

std::string recipe(const std::string& arguments, const std::string& scheme) {
  const std::string lines =
      fmt::format("{}{}kv_cache_scheme: {{{}}}", arguments, arguments.empty() ? "" : "\n", scheme);
  return "a_stage:\n  a_modifiers:\n    QuantizationModifier:\n      " +
         replace_all(lines, "\n", "\n      ") + "\n";
}

}  // namespace kvlens::test
