#include "core/workbench/report/report.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/deploy/engines/preview.h"
#include "core/model/weights/model_names.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/plan/preset/yaml_patch.h"
#include "core/workbench/charts/advice_chart.h"
#include "core/workbench/charts/comparison_charts.h"
#include "core/workbench/charts/estimate_charts.h"
#include "core/workbench/charts/latency_charts.h"
#include "core/workbench/charts/quality_charts.h"
#include "core/workbench/charts/tuning_charts.h"
#include "core/workbench/deploying.h"
#include "core/workbench/report/html.h"
#include "core/workbench/report/svg_plots.h"
#include "core/workbench/tables/advice_text.h"
#include "core/workbench/tables/deployment_text.h"
#include "core/workbench/tables/estimate_tables.h"
#include "core/workbench/tables/layer_tables.h"
#include "core/workbench/tables/replies_tables.h"
#include "core/workbench/tables/study_table.h"
#include "core/workbench/tables/timing_tables.h"
#include "core/workbench/tables/tuning_tables.h"

namespace kvlens {
namespace {

// All that precedes <style> identifies a report that may be replaced, so it must never change.
constexpr std::string_view kPageStart = R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 70em; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.6em; overflow-wrap: anywhere } h2 { font-size: 1.2em; margin: 2em 0 .3em }
p, li { margin: .3em 0; opacity: .85; white-space: pre-line }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; margin: .8em 0 }
th, td { padding: .3em .6em; text-align: right; border-bottom: 1px solid #8884 }
th, td { font-size: .93em } td { white-space: nowrap } .text { text-align: left } td.text:last-child { white-space: normal }
 .wide { overflow-x: auto }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(24em, 1fr)); gap: 1em }
figure { margin: .5em 0; break-inside: avoid; display: flex; flex-direction: column }
figcaption { font-weight: 600 } figure small { flex: 1 }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .3em 1em } dt { font-weight: 600 } dd { margin: 0 }
.large { max-width: 46em }
pre { background: #8882; padding: .8em; max-height: 32em; overflow: auto; white-space: pre-wrap }
</style>
)";

constexpr size_t kMostDocumentsListed = 10;

std::string plot_grid(const std::string& figures) {
  return figures.empty() ? "" : R"(<div class="plots">)" + figures + "</div>\n";
}

class Report {
 public:
  explicit Report(const Study& study)
      : study_(study),
        shape_(study.capture->shape),
        deployment_(study.deployed()),
        analyses_(study_analyses(study)) {
    for (const Analysis& analysis : analyses_) {
      focus_.labels.push_back(preset_label(plans_.size(), analysis.plan.name));
      focus_.unserved.push_back(is_unserved(analysis.plan, deployment_, study.engine_options));
      plans_.push_back(analysis.plan);
    }
    focus_.plan = plans_[study.active];
    focus_.active = study.active;
    if (!is_output_kl(study.selection.metric) || std::ranges::all_of(analyses_, &Analysis::has_kl))
      focus_.selection.metric = study.selection.metric;
  }

  std::string page() const {
    return std::string(kPageStart) + html_element("title", shape_.name + " – KV Lens") +
           html_element("h1", "KV-cache quantization of " + provenance_name(shape_)) +
           (study_.results.advice ? recommendation(*study_.results.advice) : choice()) +
           html_element("h2", "The evidence") + introduction() + candidates() + summary() +
           layer_kinds() + serving() + errors() + qualities() + replies() + needles() + tuning() +
           latency() + (departs_from_advice() ? choice() : "") + "</html>\n";
  }

 private:
  bool departs_from_advice() const {
    const Advice* advice = study_.results.advice.get();
    if (advice == nullptr) return false;
    const std::optional<size_t> place = advice->recommended ? advice->recommended : advice->nearest;
    return !place || study_.engine != &advice->question.engine() ||
           !advice->candidates[*place].plan.acts_like(focus_.plan);
  }

  std::string introduction() const {
    std::string words = fmt::format("{} The first has {}.", layer_count_sentence(shape_),
                                    heads_text(shape_.layers.front()));
    if (shape_.is_assumed) words += " " + std::string(kAssumedSizes);
    if (const std::optional<Origin>& origin = study_.origin) {
      words += fmt::format(" The model ran on {}, in {}. The digest of its weights is {}.",
                           origin->text_name, name_of(origin->request.dtype_or_default()),
                           origin->weights);
    }
    return html_element("p", words) +
           html_element("p", fmt::format("The figures are for {}.", deployment_text(deployment_)));
  }

  std::string summary() const {
    Table table = study_table(study_, focus_.labels);
    std::vector<std::vector<std::string>> warnings(analyses_.size());
    std::ranges::transform(analyses_, warnings.begin(), &Analysis::warnings);
    table.add_row_notes(warnings);
    return html_table(table);
  }

  std::string layer_kinds() const {
    return LayerStack(shape_).is_uniform() ? "" : html_table(layer_kind_table(shape_));
  }

  std::string serving() const {
    const EstimateCurves curves = estimate_curves(study_.compared(), shape_, deployment_);
    if (curves.plans.empty()) return html_element("p", joined(curves.notes, " "));
    return html_table(capacity_table(curves, focus_.labels)) +
           html_table(speed_table(curves, focus_.labels)) +
           plot_grid(svg_figure(cache_size_chart(focus_, curves)) +
                     svg_figure(decode_estimate_chart(focus_, curves)));
  }

  std::string errors() const {
    std::string maps;
    for (const Map& map : comparison_maps(focus_, analyses_)) maps += svg_figure(map);
    if (maps.empty()) return {};
    const Metric metric = focus_.selection.metric;
    return html_element("h2", focus_.title(metric) + " by layer and head") +
           html_element("p", fmt::format("{}.", metric_explanation(metric))) +
           plot_grid(maps + svg_figure(layer_error_chart(focus_, analyses_)) +
                     svg_figure(rate_distortion_chart(focus_, analyses_)));
  }

  std::string qualities() const {
    std::vector<SharedQuality> all;
    all.reserve(plans_.size());
    for (const Plan& plan : plans_) all.push_back(study_.results.quality_of(plan));
    if (std::ranges::count(all, nullptr) == std::ssize(all)) return {};
    return html_table(quality_table(all, {}, deployment_.context, focus_.labels)) +
           plot_grid(svg_figure(kl_by_position_chart(focus_, all)) +
                     svg_figure(quantized_values_chart(focus_, all[focus_.active].get()))) +
           breakdown(all[focus_.active].get());
  }

  /// With no passages, as a report is passed on and the corpus may be private.
  std::string breakdown(const Quality* quality) const {
    if (quality == nullptr || quality->kl_max == 0) return {};
    const std::vector<KlOfPart> documents = worst_documents(*quality, kMostDocumentsListed);
    Table by_position = kl_by_cache_length_table(kl_by_cache_length(*quality));
    Table by_document = kl_by_document_table(documents);
    by_position.caption = fmt::format("Of {}.", focus_.label());
    by_document.caption = fmt::format("Of {}, in the {} documents where it is highest.",
                                      focus_.label(), documents.size());
    return html_table(by_position) + (documents.size() > 1 ? html_table(by_document) : "");
  }

  std::string replies() const {
    if (!study_.results.replies) return {};
    const auto& [presets, result] = *study_.results.replies;
    std::vector<std::string> labels;
    for (const PlanReplies& own : std::span(result.by_plan).subspan(1))
      labels.push_back(label_of_tested(own.plan, labels.size(), presets));
    return html_table(replies_table(result, {}, labels)) +
           html_table(reply_tests_table(result, labels));
  }

  std::string recommendation(const Advice& advice) const {
    const AdviceText text = advice_text(advice);
    std::string html = html_element("h2", text.headline) + html_element("p", text.goal) + "<dl>";
    for (const auto& [topic, sentences] : text.points)
      html += html_element("dt", topic) + html_element("dd", sentences);
    html += "</dl>\n";
    if (!advice.recommended) return html;
    const AdviceQuestion& question = advice.question;
    return html + settings(advice.candidates[*advice.recommended].preset, question.engine(),
                           question.options, question.deployment());
  }

  std::string candidates() const {
    const Advice* advice = study_.results.advice.get();
    return advice == nullptr ? ""
                             : html_table(candidates_table(*advice)) + R"(<div class="large">)" +
                                   svg_figure(advice_chart(*advice)) + "</div>\n";
  }

  std::string needles() const {
    if (!study_.results.needles) return {};
    const auto& [presets, result] = *study_.results.needles;
    std::vector<std::string> labels;
    for (const NeedleScore& score : std::span(result.scores).subspan(1))
      labels.push_back(label_of_tested(score.plan, labels.size(), presets));
    std::string maps;
    for (size_t score = 0; score < result.scores.size(); ++score)
      maps += svg_figure(needle_map(result, score, labels));
    return html_element("h2", kNeedleTitle) +
           html_element("p", needle_method(&result) + " " + kGreyNeedleCells) +
           html_element("p", joined(result.warnings(), " ")) + plot_grid(maps) +
           html_table(mcnemar_table(result, labels));
  }

  /// A test may have run before the presets were last changed. `presets` are those that it had.
  std::string label_of_tested(const Plan& tested, size_t position,
                              std::span<const Preset> presets) const {
    if (position < plans_.size() && plans_[position].acts_like(tested))
      return focus_.labels[position];
    for (size_t i = 0; i < plans_.size(); ++i) {
      if (plans_[i].acts_like(tested)) return focus_.labels[i];
    }
    return (position < presets.size() ? as_edited(presets[position], shape_).name : tested.name) +
           " (no longer compared)";
  }

  std::string tuning() const {
    const Tuning* search = study_.results.tuning.get();
    if (search == nullptr) return {};
    return html_table(tuned_layer_table(*search, {})) +
           html_table(tuning_comparison_table(*search)) +
           plot_grid(svg_figure(frontier_chart(focus_, *search)));
  }

  std::string latency() const {
    if (!study_.results.latency) return {};
    const Latency& saved = study_.results.latency->result;
    const Latency timed =
        LatencyMeter(nullptr, saved, resolve_all(study_.results.latency->presets, shape_))
            .measure(plans_, saved.request);
    return html_table(latency_table(timed, plans_, focus_.labels)) +
           html_element("p", untimed_note(timed)) +
           plot_grid(svg_figure(latency_curve_chart(focus_, timed, Operation::attend)) +
                     svg_figure(latency_share_chart(focus_, timed)));
  }

  std::string choice() const {
    const WrittenPreset& written = study_.presets[study_.active];
    const Preset chosen = as_edited(written.preset, shape_);
    const std::string yaml =
        chosen == written.preset
            ? written.yaml
            : patched_yaml(written.yaml, written.preset, chosen, builtin_presets(shape_));
    return html_element("h2", "The chosen preset: " + focus_.label()) +
           html_element("p", fmt::format("It is for {}.", deployment_text(deployment_))) +
           html_element("pre", yaml) +
           settings(chosen, *study_.engine, study_.engine_options, deployment_);
  }

  std::string settings(const Preset& preset, const Engine& engine, ExportOptions options,
                       const Deployment& deployment) const {
    options = export_options(options, engine, study_.deployment, deployment, shape_.name);
    options.source = options.replaced = std::nullopt;  // their other settings may be secrets
    const ExportPreview preview = preview_export(preset, shape_, engine, options);
    std::string html = html_element("h2", fmt::format("Settings for {}", engine.title));
    if (!preview.result) return html + html_element("p", refusal_of(engine, preview.blockers));
    if (engine.loads_plans()) {  // its config has paths, which hold only on this machine
      Preset bare = preset;
      bare.calibrations.clear();
      return html +
             html_element("p", fmt::format("vLLM loads this plan through KV Lens's Python package. "
                                           "`kvlens-cli export --to {}` writes it with its fits "
                                           "and a config, and prints how to install and serve it.",
                                           engine.name)) +
             html_element("pre", to_yaml(bare));
    }
    for (const ExportFile& file : preview.result->files)
      html += html_element("p", file.path.string()) + html_element("pre", file.content);
    return html + html_element("pre", preview.result->command) +
           html_element("p", joined(preview.result->notes, "\n"));
  }

  const Study& study_;
  const ModelShape& shape_;
  Deployment deployment_;
  std::vector<Analysis> analyses_;
  std::vector<Plan> plans_;
  Focus focus_;
};

}  // namespace

FileKind report_kind() {
  return {"a KV Lens report", [](const std::filesystem::path& path) {
            const std::string_view head = kPageStart.substr(0, kPageStart.find("<style>"));
            return read_start(path, head.size()) == head;
          }};
}

std::string html_report(const Study& study) { return without_secrets(Report(study).page()); }

}  // namespace kvlens
