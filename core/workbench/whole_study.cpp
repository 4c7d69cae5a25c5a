#include "core/workbench/whole_study.h"

#include <algorithm>

#include "core/workbench/deploying.h"

namespace kvlens {

MeasuredStudy measure_study(Workbench& workbench, StudyRequest request,
                            const Tuner::Publish& publish, const Progress& progress) {
  MeasuredStudy result;
  // Each step repeats the warnings about a plan.
  const auto warn = [&](const std::string& preset, const std::vector<std::string>& warnings) {
    for (const std::string& warning : warnings) {
      const std::string line = preset.empty() ? warning : fmt::format("{}: {}", preset, warning);
      if (std::ranges::count(result.warnings, line) == 0) result.warnings.push_back(line);
    }
  };
  bool has_results = false;
  int active = 0;
  try {
    if (request.tuning) {
      const auto keep_plan = [&](const Tuning& so_far) {
        if (publish) publish(so_far);
        if (!so_far.chosen || std::exchange(has_results, true)) return;
        active = static_cast<int>(request.presets.size());
        request.presets.push_back(written_out(so_far.chosen->preset));
      };
      const Answer<TuneRequest> tuning = workbench.tune(*request.tuning, true, keep_plan, progress);
      warn("", tuning->notes);
      warn(tuning->chosen.value().preset.name, tuning->warnings());
      workbench.release_tuner();
    }
    std::vector<ResolvedPreset> presets;
    const Deployment deployment = Study{.capture = workbench.opened().capture,
                                        .presets = request.presets,
                                        .deployment = request.deployment}
                                      .deployed();
    for (const WrittenPreset& written : request.presets) {
      const Plan& plan =
          presets.emplace_back(resolved(written.preset, workbench.shape(), deployment)).plan;
      warn(plan.name, workbench.run(ErrorRequest{{}, plan}, progress)->warnings());
      has_results = true;
    }
    workbench.run(TimingRequest{{}, presets, workbench.timing_start().second}, progress);
    if (workbench.has_weights()) {
      const Answer<QualityRequest> qualities = workbench.run(
          QualityRequest{{}, presets, quality_window(deployment, workbench.shape())}, progress);
      for (const MeasuredPlan& one : qualities->by_preset)
        warn(one.preset.name, one.quality->warnings);
    }
    if (request.needles) workbench.run(NeedleRequest{{}, presets, *request.needles}, progress);
  } catch (const std::exception&) {
    if (!has_results) throw;
    result.failure = std::current_exception();
  }
  result.study = workbench.study(std::move(request.presets), request.deployment);
  result.study.active = active;
  return result;
}

std::vector<Preset> advised_presets(const Advice& advice) {
  std::vector<Preset> presets;
  for (const std::optional<size_t> place : {advice.recommended, advice.nearest, advice.near_miss,
                                            advice.runner_up, std::optional<size_t>(0)}) {
    if (place && std::ranges::count(presets, advice.candidates[*place].preset) == 0)
      presets.push_back(advice.candidates[*place].preset);
  }
  return presets;
}

Study advice_study(Workbench& workbench, const Advice& advice, DeploymentChoice choice,
                   const Progress& progress) {
  const AdviceQuestion& question = advice.question;
  choice.engine = &question.engine();
  std::vector<WrittenPreset> presets;
  for (const Preset& preset : advised_presets(advice)) {
    presets.push_back(written_out(preset));
    workbench.run(
        ErrorRequest{{}, resolve_served(preset, workbench.shape(), question.deployment())},
        progress);
  }
  Study study = workbench.study(presets, choice);
  study.engine = &question.engine();
  study.engine_options = question.options;
  study.view = "advice";
  for (const Candidate& own : advice.candidates) {
    if (std::ranges::count(presets, own.preset, &WrittenPreset::preset) > 0)
      study.results.add(own.preset, own.quality);
  }
  return study;
}

}  // namespace kvlens
