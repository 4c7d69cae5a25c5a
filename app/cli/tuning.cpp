#include "app/cli/tuning.h"

#include "app/cli/console.h"
#include "core/base/text.h"
#include "core/workbench/deploying.h"

namespace kvlens::cli {
namespace {

constexpr size_t kPlacesNamed = 6;

std::string most_sensitive(const Tuning& tuning) {
  std::vector<std::string> places;
  for (const auto& [slot, side] : tuning.sensitivities.ranking()) {
    if (places.size() < kPlacesNamed)
      places.push_back(
          fmt::format("{}s of layer {}", name_of(side), tuning.space->shape().index_of(slot)));
  }
  return joined(places);
}

}  // namespace

SearchOptions::SearchOptions(const Options& options, std::span<const Imported> base)
    : options_(options), base_(base.begin(), base.end()) {
  for (const std::string& name : options.candidates) candidates_.push_back(load_preset(name));
  for (const std::string& pin : options.pins) {
    const size_t equals = pin.rfind('=');
    if (equals == std::string::npos)
      throw InputError("--pin: expected LAYERS=PRESET, as in 0-1=fp8, found '{}'", pin);
    try {
      pins_.push_back(
          {"--pin", parse_layer_list(pin.substr(0, equals)), load_preset(pin.substr(equals + 1))});
    } catch (const InputError& error) {
      throw InputError("--pin: {}", error.what());
    }
  }
  if (const auto& ignore = options.overrides.ignore)
    pins_.push_back({"--ignore", *ignore, load_preset("none")});
}

TuneRequest SearchOptions::request(const ModelShape& shape, const Deployment& deployment) const {
  const PresetOverrides& overrides = options_.overrides;
  Scope scope{.engine_options = options_.engine};
  scope.keep = {overrides.keep_first.value_or(0), overrides.keep_last.value_or(0)};
  scope.chooses_first = !overrides.keep_first;
  scope.chooses_last = !overrides.keep_last;
  for (const Imported& preset : base_)
    scope.keep = scope.base.emplace(overrides.apply(preset, shape).preset).keep;
  for (const Imported& preset : candidates_)
    scope.candidates.push_back(for_model(preset, shape).preset.codecs);
  std::vector<Pin> pins;
  for (const auto& [flag, layers, preset] : pins_) {
    // A pinned layer gets the preset's codecs even if the preset would ignore it.
    pins.emplace_back(Pin{layers, for_model(preset, shape).preset, flag}).preset.ignore.clear();
  }
  print_warnings(add_pins(scope, pins, shape));
  Goal goal = goal_for(scope, options_.budget().value(), options_.trials, deployment, shape);
  if (const std::string note = plugin_fallback_note(scope, deployment, shape); !note.empty())
    print_status(note);
  if (!shape.gguf.empty() && goal.scope.engine == nullptr && !options_.choice.engine)
    print_status(
        "This search is not limited to what llama.cpp can serve. For that, add --target "
        "llama.cpp.");
  return {{}, std::move(goal), {.dtype = options_.dtype}};
}

void TuningLog::add(const Tuning& tuning) {
  using enum Tuning::Stage;
  const double now =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  if (tuning.stage == ranked) {
    seconds["ranking"] = now;
    print_status(fmt::format("Most sensitive by the gradients: {}.", most_sensitive(tuning)));
  } else if (tuning.stage == timed) {
    seconds["noise_floor"] = now;
    expected_seconds = tuning.expected_seconds;
    print_status(
        fmt::format("Running {} trials of {} tokens each, then comparing whole plans. This will "
                    "take an estimated {}.",
                    tuning.trials, tuning.split.trials.size(), rough_duration(expected_seconds)));
  } else if (tuning.stage == refining) {
    seconds["trials"] = now;
    print_status(fmt::format("Most sensitive after the trials: {}.", most_sensitive(tuning)));
  } else if (tuning.stage != trying) {
    seconds.try_emplace(tuning.stage == checked ? "refinement" : "total", now);
  }
}

}  // namespace kvlens::cli
