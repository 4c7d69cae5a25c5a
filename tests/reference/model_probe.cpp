// Runs a model as the commands do, for what no command prints.
//
//   kvlens-model-probe check MODEL IDS.json DEVICE CAPTURE LOGITS    in float32; the logits are raw
//   kvlens-model-probe time MODEL IDS.json DEVICE    prints the seconds of each bfloat16 capture
//   kvlens-model-probe hybrid MODEL IDS.json DEVICE PRESET LAYERS    prints JSON; only LAYERS
//                                                attend, and the preset ignores layers 0 to 2

#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>

#include "app/compute.h"
#include "core/measure/tuning/tuner.h"
#include "core/model/capture/capture_file.h"
#include "core/model/forward/language_model.h"
#include "core/plan/preset/preset_library.h"
#include "tests/support/files.h"

namespace kvlens {
namespace {

/// Leaves the other layers with no attention, and so with no cache.
void keep_attention_in(const std::string& layers, ModelShape& shape) {
  const std::vector<LayerIndex> kept = matches(parse_layer_list(layers), shape);
  shape.uncached_layers =
      static_cast<int>(std::erase_if(shape.layers.items(), [&](const LayerShape& layer) {
        return !std::ranges::binary_search(kept, layer.index);
      }));
}

/// Of every way to run a model. Layers are named by their index in it.
nlohmann::json figures_of(LanguageModel& model, const Passage& passage, const Preset& preset) {
  const ModelShape& shape = model.shape();
  const Plan plan = resolve(preset, shape);
  Calibrator calibrator(model, passage, 0);
  const SharedQuality quality =
      Evaluator(model, calibrator, passage, {0, passage.size()}, shape.context).evaluate(plan);
  const std::array fitted{fitted_plan(calibrator.completed(plan, {}), model.files())};
  nlohmann::json figures{
      {"kl", quality->predictions.kl},
      {"warnings", quality->warnings},
      {"trial_kl", model.forward_pass(passage.ids)->run_trials(fitted, {}).front().kl},
      {"generated", model.generate(std::array{passage.ids}, fitted[0], 4, {}).front().tokens}};

  // Tight, so that the plan cannot quantize only layers whose attention adds nothing.
  const Goal goal{.scope = {.candidates = {preset.codecs}}, .budget = {.limit = 7}};
  const Tuning tuning = Tuner(model, passage, 32).tune(goal, [](const Tuning&) {}, {});
  for (const auto& [placement, entry] : tuning.sensitivities.entries) {
    figures["trials"][std::to_string(to_int(shape.index_of(placement.slot)))].push_back(
        {entry.attention_error, entry.kl.value()});
  }
  for (const CacheSlot slot : shape.layers.indices()) {
    figures["quantized"][std::to_string(to_int(shape.index_of(slot)))] =
        quality->predictions.log.quantized_values[slot];
  }
  return figures;
}

}  // namespace
}  // namespace kvlens

int main(int argc, char** argv) try {
  using namespace kvlens;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const bool times = arguments.at(0) == "time";
  PreparedRun run = prepare_run({.model = arguments.at(1),
                                 .token_ids_file = arguments.at(2),
                                 .dtype = times ? DType::bfloat16 : DType::float32},
                                ModelOutput::logits);
  const bool is_hybrid = arguments.at(0) == "hybrid";
  if (is_hybrid) keep_attention_in(arguments.at(5), run.model.config.shape);
  const std::unique_ptr<LanguageModel> model = make_language_model(
      run.model, make_backend(arguments.at(3) == "cuda" ? Device::cuda : Device::cpu));
  if (is_hybrid) {
    Preset preset = *find_builtin(arguments.at(4));
    preset.ignore = parse_layer_list("0-2");
    fmt::print("{}\n", figures_of(*model, run.passage, preset).dump());
    return 0;
  }
  if (!times) {
    write_capture(test::any_output(arguments.at(4)), model->capture(run.passage.ids, {}),
                  model->backend());
    const std::vector<float> logits = model->forward_pass(run.passage.ids)->logits();
    test::write_file(arguments.at(5),
                     {reinterpret_cast<const char*>(logits.data()), logits.size() * sizeof(float)});
    return 0;
  }
  for (int round = 0; round < 12; ++round) {
    const auto start = std::chrono::steady_clock::now();
    model->capture(run.passage.ids, {});  // which ends by reading the last layer's extremes
    fmt::print("{}\n",
               std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
