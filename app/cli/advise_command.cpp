#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "app/cli/json_results.h"
#include "core/base/text.h"
#include "core/deploy/engines/export.h"
#include "core/model/weights/model_names.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/workbench/deploying.h"
#include "core/workbench/report/report.h"
#include "core/workbench/study/study_file.h"
#include "core/workbench/tables/advice_text.h"
#include "core/workbench/whole_study.h"

namespace kvlens::cli {
namespace {

using nlohmann::ordered_json;

ordered_json choice_json(const Advice& advice, const Candidate& own) {
  const Quality& quality = *own.quality;
  std::vector<int> ignored;
  for (const LayerIndex layer : layers_where(own.plan, &LayerPlan::ignored))
    ignored.push_back(to_int(layer));
  ordered_json choice{{"preset", own.preset.name},
                      {"bits_per_value", own.bits_per_value},
                      {"sequences", own.capacity.sequences},
                      {"kl_mean", quality.kl_mean},
                      {"kl_interval", {quality.kl_interval.low, quality.kl_interval.high}},
                      {"kl_median", quality.kl_median},
                      {"kl_p999", quality.kl_p999},
                      {"top1_agreement", quality.top1_agreement},
                      {"tokens", own.capacity.tokens},
                      {"longest_context", own.capacity.longest_context},
                      {"decode_step_seconds", figure_json(own.decode_step)},
                      {"prefill_tokens_per_second", figure_json(own.prefill_tokens_per_second)},
                      {"ignore", ignored},
                      {"stock", own.kind == Candidate::Kind::stock},
                      {"needs_build", own.needs_build},
                      {"meets_goal", advice.meets_goal(own)}};
  if (own.kind == Candidate::Kind::tuned) choice["yaml"] = to_yaml(own.preset);
  return choice;
}

ordered_json candidate_json(const Advice& advice, std::optional<size_t> index) {
  return index ? choice_json(advice, advice.candidates[*index]) : ordered_json();
}

ordered_json plugin_json(const Advice& advice) {
  if (!advice.plugin) return nullptr;
  const Candidate& own = *advice.plugin;
  ordered_json offer = choice_json(advice, own);
  offer.update({{"gains", advice.plugin_gains()},
                {"capacity_ratio", nullptr},
                {"kl_ratio", nullptr},
                {"install", plugin::install_command()}});
  if (!advice.recommended) return offer;
  const Candidate& best = advice.candidates[*advice.recommended];
  offer["capacity_ratio"] =
      static_cast<double>(own.capacity.tokens) / static_cast<double>(best.capacity.tokens);
  if (best.kl() > 0) offer["kl_ratio"] = own.kl() / best.kl();
  return offer;
}

ordered_json advice_json(const Workbench& workbench, const Advice& advice) {
  const AdviceText text = advice_text(advice);
  const Quality& quality = *advice.today().quality;
  ordered_json report = run_json(workbench.last_run(), workbench.shape());
  report.update({{"deployment", deployment_json(advice.question.deployment())},
                 {"goal",
                  {{"sequences", advice.needed_sequences},
                   {"capacity", figure_json(advice.question.goal.capacity)},
                   {"max_kl", figure_json(advice.question.goal.max_kl)}}},
                 {"documents", quality.documents},
                 {"scored_tokens", quality.scored_tokens},
                 {"longest_window", quality.window},
                 {"timed_batch", advice.timed_batch},
                 {"summary", {text.headline, text.goal}},
                 {"recommended", candidate_json(advice, advice.recommended)},
                 {"runner_up", candidate_json(advice, advice.runner_up)},
                 {"near_miss", candidate_json(advice, advice.near_miss)},
                 {"nearest", candidate_json(advice, advice.nearest)},
                 {"plugin", plugin_json(advice)},
                 {"today", candidate_json(advice, 0)},
                 {"alternatives", ordered_json::array()}});
  for (const auto& [topic, sentences] : text.points)
    report["summary"].push_back(fmt::format("{}: {}", topic, sentences));
  for (size_t i = 0; i < advice.candidates.size(); ++i) {
    if (i != advice.recommended) report["alternatives"].push_back(candidate_json(advice, i));
  }
  for (const auto& [yardstick, kl] : advice.yardsticks)
    report["yardsticks"][kYardstickNames[static_cast<size_t>(yardstick)]] = kl;
  return report;
}

void print_advice(const Advice& advice, const std::string& model) {
  const AdviceText text = advice_text(advice);
  print_line(fmt::format("Advice for {}\n{}\n\n{}\n", model, text.goal, text.headline));
  for (const auto& [topic, sentences] : text.points)
    print_line(fmt::format("{}: {}", topic, sentences));
  print_line("");
  print_table(candidates_table(advice));
}

/// The files that `advise` may write, each checked before the work starts.
class AdviceFiles {
 public:
  explicit AdviceFiles(const Options& options) : options_(options) {
    std::set<std::filesystem::path> taken;
    for (const std::string& file : {options.output, options.report_file, options.study_file}) {
      if (std::error_code ignored;
          !file.empty() && !is_stream(file) &&
          !taken.insert(weakly_canonical(std::filesystem::absolute(file), ignored)).second)
        throw InputError("{}: two outputs have this name; give each its own", file);
    }
    if (!options.report_file.empty())
      report_.emplace(options.report_file, report_kind(), options.inputs());
    if (!options.study_file.empty())
      study_.emplace(options.study_file, study_kind(), options.inputs());
  }

  bool needs_capture() const { return report_ || study_; }

  void write_evidence(Workbench& workbench, const Advice& advice, const DeploymentChoice& choice) {
    if (!needs_capture()) return;
    const Study study = advice_study(workbench, advice, choice, console_progress());
    if (report_) report_->write(html_report(study));
    if (study_) workbench.save_study(*study_, study, console_progress());
    for (const std::string& file : {options_.report_file, options_.study_file}) {
      if (!file.empty()) written.push_back(file);
    }
  }

  std::vector<std::string> written;

 private:
  const Options& options_;
  std::optional<Output> report_;
  std::optional<Output> study_;
};

}  // namespace

void advise(const Options& options) {
  AdviceFiles files(options);
  const std::vector<Imported> today =
      options.preset_names.empty() ? std::vector{load_preset("none")} : options.presets();
  ModelRequest model = options.model_request();
  model.tokens.reset();  // they count the judged tokens, and not a capture's
  const Workbench::Shared workbench = Workbench::open_model(
      make_compute(options.device), model,
      files.needs_capture() ? ModelOutput::cache : ModelOutput::logits, console_progress());
  const ModelShape& shape = workbench->shape();
  const DeploymentChoice choice = options.choice_with(today, shape);
  const Deployment deployment = options.deployment(today, shape);
  const AdviceGoal goal{options.capacity, options.max_kl,
                        options.max_kl && !options.capacity && !options.choice.sizes.batch};
  const AdviceQuestion question =
      advice_question(goal, options.usable(today, shape, deployment).front().preset, options.engine,
                      deployment, shape);
  workbench->run(AdviceEstimateRequest{{}, question});  // it refuses a question with no engine
  const Engine& engine = question.engine();
  ExportOptions config = export_options(options.engine, engine, choice, question.deployment(),
                                        workbench->served_name(engine));
  config.inputs = options.inputs();
  if (today[0].is_foreign()) config.source = today[0].source;
  if (!options.output.empty()) check_export_output(engine, config, options.output);

  const Answer<AdviceRequest> advice = workbench->advise(
      {{}, question, options.tokens, {.dtype = options.dtype}}, {}, console_progress());
  std::vector<std::string> warnings;
  Export exported;
  if (advice->recommended) {
    const Candidate& best = advice->candidates[*advice->recommended];
    warnings = best.quality->warnings;
    if (!options.output.empty()) {
      const auto [written, more] = workbench->export_plan(
          {{best.preset, best.plan}, &engine, config, options.output}, console_progress());
      std::ranges::copy(written.notes, std::back_inserter(warnings));
      std::ranges::copy(more, std::back_inserter(warnings));
      for (const ExportFile& file : written.files) files.written.push_back(file.path);
      exported = written;
    }
  }
  files.write_evidence(*workbench, *advice, choice);

  print_warnings(warnings);
  if (options.json) {
    ordered_json report = advice_json(*workbench, *advice);
    std::ranges::copy(advice->notes, std::back_inserter(warnings));
    report.update({{"files", files.written},
                   {"install", exported.install},
                   {"command", exported.command},
                   {"warnings", warnings}});
    print_json(report);
  } else if (std::ranges::none_of(files.written,
                                  [](const std::string& file) { return is_stream(file); })) {
    print_advice(*advice, provenance_name(shape));
    if (!files.written.empty()) print_line("\nWrote " + joined(files.written));
    if (!exported.commands().empty()) print_line(exported.commands());
    if (advice->recommended && options.output.empty())
      print_line(fmt::format("\nTo write {}'s config for the recommended plan, add -o {}.",
                             engine.title, engine.file_name));
    if (advice->plugin_gains())
      print_line(
          fmt::format("For the plugin's plan, run `export` with --preset {} --to {}, and in vLLM's "
                      "environment:\n{}",
                      advice->plugin->preset.name, kPlugin.name, plugin::install_command()));
  }
  if (!advice->recommended)
    throw LimitPassed(fmt::format("nothing that {} can serve meets the goal", engine.title));
}

}  // namespace kvlens::cli
