#include "core/workbench/report/report.h"

#include <algorithm>
#include <cmath>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/deploy/engines/preview.h"
#include "core/workbench/report/svg_plots.h"

namespace kvlens {
namespace {

constexpr std::string_view kPageStart = R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 64em; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.6em; overflow-wrap: anywhere } h2 { font-size: 1.2em; margin: 2em 0 .3em }
p, li { margin: .3em 0; opacity: .85; white-space: pre-line }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; margin: .8em 0 }
th, td { padding: .3em .6em; text-align: right; border-bottom: 1px solid #8884 }
td { white-space: nowrap } th:first-child, td:first-child { text-align: left }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(24em, 1fr)); gap: 1em }
figure { margin: .5em 0; break-inside: avoid } figcaption { font-weight: 600 }
svg text { font-size: 11px; fill: currentColor } .blank { fill: #8882 }
.line { fill: none; stroke-width: 2; stroke-linecap: round; stroke-linejoin: round }
pre { background: #8882; padding: .8em; max-height: 32em; overflow: auto }
</style>
)";

using Cells = std::vector<std::string>;

std::string element(std::string_view tag, std::string_view words) {
  return fmt::format("<{0}>{1}</{0}>\n", tag, html_escaped(words));
}

std::string figure_text(std::optional<double> value) {
  if (!value || std::isnan(*value)) return "–";
  return std::isinf(*value) ? "overflow" : *value == 0 ? "0" : fmt::format("{:#.3g}", *value);
}

std::string interval_of(const Quality& quality) {
  return figure_text(quality.kl_interval.low) + " to " + figure_text(quality.kl_interval.high);
}

/// Remarks under a table. Presets with the same remark share its line.
class Notes {
 public:
  void add(size_t preset, const std::string& words) {
    auto line = std::ranges::find(lines_, words, &Line::words);
    if (line == lines_.end()) line = lines_.insert(line, {words, {}});
    line->presets.emplace_back(1, static_cast<char>('A' + preset));
  }
  bool is_empty() const { return lines_.empty(); }

  std::string html() const {
    std::string items;
    for (const Line& line : lines_)
      items += element("li", joined(line.presets) + " · " + line.words);
    return "<ul>" + items + "</ul>\n";
  }

 private:
  struct Line {
    std::string words;
    Cells presets;
  };
  std::vector<Line> lines_;
};

class Report {
 public:
  explicit Report(const Study& study) : study_(study), shape_(study.capture->shape) {
    for (const WrittenPreset& written : study.presets) {
      plans_.push_back(resolve(written.preset, shape_));
      analyses_.push_back(study.results.analysis_of(plans_.back()));
    }
  }

  std::string page() const {
    return std::string(kPageStart) + element("title", shape_.name + " – KV Lens") +
           element("h1", "KV-cache quantization of " + shape_.name) + introduction() +
           comparison() + maps() + qualities() + needles() + tuning() + latency() + choice() +
           "</html>\n";
  }

 private:
  int64_t tokens() const {
    return study_.capture->tokens > 0 ? study_.capture->tokens : shape_.context;
  }

  std::string name(size_t preset) const {
    return fmt::format(R"(<span style="color:{}">●</span> {:c} · {})", series_colour(preset),
                       static_cast<char>('A' + preset), html_escaped(plans_[preset].name));
  }

  /// `cells_of` may give fewer cells than there are headings.
  template <typename CellsOf>
  std::string table(const Cells& headings, CellsOf cells_of) const {
    std::string html = "<table><tr><th>Preset</th>";
    for (const std::string& heading : headings) html += element("th", heading);
    for (size_t preset = 0; preset < plans_.size(); ++preset) {
      Cells cells = cells_of(preset);
      cells.resize(headings.size(), "–");
      html += "<tr><td>" + name(preset) + "</td>";
      for (const std::string& cell : cells) html += element("td", cell);
    }
    return html + "</table>\n";
  }

  std::string introduction() const {
    std::string words = fmt::format("{} layers with a cache; the first has {}.",
                                    shape_.layers.size(), heads_text(shape_.layers.front()));
    if (const std::optional<Origin>& origin = study_.origin) {
      words +=
          fmt::format(" It read {}, in {}. The digest of its weights is {}.",
                      origin->request.text_name, name_of(origin->request.dtype), origin->weights);
    }
    return element("p", words);
  }

  std::string comparison() const {
    Cells headings{"Bits a value", "Cache", "Saved", "Layers ignored"};
    for (const Metric metric : kMetrics) headings.push_back(metric_title(metric, shape_.layers[0]));
    Notes notes;
    const std::string figures = table(headings, [&](size_t preset) {
      const Footprint size = footprint(plans_[preset], tokens());
      const std::vector<int> ignored = layers_where(plans_[preset], &LayerPlan::ignored);
      Cells cells{fmt::format("{:.2f}", size.bits_per_value()), byte_size(size.bytes),
                  fmt::format("{:.0f}%", 100 * size.saved()), std::to_string(ignored.size())};
      if (!ignored.empty()) notes.add(preset, "Ignores " + layer_list(ignored) + ".");
      const std::optional<Analysis>& analysis = analyses_[preset];
      notes.add(preset,
                analysis ? "Measured by " + analysis->device + "." : "Its error was not measured.");
      if (!analysis) return cells;
      for (const Metric metric : kMetrics) cells.push_back(figure_text(analysis->mean(metric)));
      for (const Cells& remarks : {analysis->fit_notes(), analysis->warnings()}) {
        for (const std::string& remark : remarks) notes.add(preset, remark);
      }
      return cells;
    });
    return element("h2", "Size and error") +
           element("p", fmt::format(
                            "Sizes are those of the encoded bytes at {} tokens. Errors are means "
                            "over all layers and heads, and ignored layers have none.",
                            tokens())) +
           figures + notes.html();
  }

  std::string maps() const {
    const Metric metric = study_.selection.metric;
    const std::vector<int> layers = layers_where(plans_[0], [](const LayerPlan&) { return true; });
    std::vector<std::vector<double>> columns;
    std::vector<std::vector<double>> means(plans_.size());
    for (size_t preset = 0; preset < plans_.size(); ++preset) {
      for (size_t layer = 0; layer < layers.size(); ++layer) {
        const LayerErrors errors =
            analyses_[preset] ? analyses_[preset]->errors(layer) : LayerErrors();
        columns.push_back(errors[metric]);
        means[preset].push_back(errors.mean(metric).value_or(0));
      }
    }
    if (std::ranges::all_of(columns, &std::vector<double>::empty)) return {};
    const auto figure = [](const std::string& caption, const std::string& picture) {
      return "<figure><figcaption>" + caption + "</figcaption>" + picture + "</figure>\n";
    };
    std::string html = element("h2", metric_title(metric, shape_.layers[0]) + ", measured") +
                       element("p", fmt::format("{}. Blank layers are not quantized.",
                                                metric_explanation(metric))) +
                       R"(<div class="plots">)";
    for (size_t preset = 0; preset < plans_.size(); ++preset) {
      const auto own = std::span(columns).subspan(preset * layers.size(), layers.size());
      if (analyses_[preset])
        html += figure(name(preset), svg_heat_map(layers, own, LogRange::of(columns)));
    }
    return html + figure("Mean over heads", svg_lines(layers, means)) + "</div>\n";
  }

  std::string qualities() const {
    Notes notes;
    const std::string figures =
        table({"Mean KL", "95% interval", "p99", "Top-1 agreement", "Perplexity", "Exact model's"},
              [&](size_t preset) -> Cells {
                const SharedQuality quality = study_.results.quality_of(plans_[preset]);
                if (!quality) return {};
                notes.add(preset,
                          fmt::format("Measured on {} tokens of {}.", quality->baseline->ids.size(),
                                      quality->baseline->provenance));
                for (const std::string& remark : quality->fit_notes) notes.add(preset, remark);
                return {figure_text(quality->kl_mean),
                        interval_of(*quality),
                        figure_text(quality->kl_p99),
                        fmt::format("{:.1f}%", 100 * quality->top1_agreement),
                        fmt::format("{:.3f}", quality->perplexity),
                        fmt::format("{:.3f}", quality->baseline_perplexity)};
              });
    if (notes.is_empty()) return {};
    return element("h2", "Next-token predictions") +
           element("p", "KL is in nats, from the exact model's distribution.") + figures +
           notes.html();
  }

  std::string needles() const {
    if (!study_.results.needles) return {};
    const NeedleResult& result = study_.results.needles->result;
    const auto found_by = [](const NeedleScore& score) {
      return fmt::format("{} of {}", std::ranges::count(score.found, true), score.found.size());
    };
    return element("h2", "Needle in a haystack") +
           element("p",
                   fmt::format("Measured on {}. The exact model finds {}. {}", result.provenance,
                               found_by(result.scores[0]), joined(result.warnings(), " "))) +
           table({"Found", "McNemar's p against the exact model"}, [&](size_t preset) -> Cells {
             for (const NeedleScore& score : result.scores) {
               if (score.plan.acts_like(plans_[preset]))
                 return {found_by(score), figure_text(contest(result.scores[0], score).p)};
             }
             return {};
           });
  }

  std::string tuning() const {
    const Tuning* search = study_.results.tuning.get();
    if (search == nullptr) return {};
    std::vector<Checked> plans = search->built_ins;
    plans.push_back(search->chosen.value());
    plans.back().preset.name = "★ The tuned plan";
    const auto size_of = [&](const Checked& checked) {
      return footprint(checked.quality->plan, search->goal.context);
    };
    std::ranges::stable_sort(plans, {},
                             [&](const Checked& checked) { return size_of(checked).bytes; });
    std::string rows;
    for (const Checked& checked : plans) {
      rows += "<tr>" + element("td", checked.preset.name) +
              element("td", fmt::format("{:.2f}", size_of(checked).bits_per_value())) +
              element("td", figure_text(checked.quality->kl_mean)) +
              element("td", interval_of(*checked.quality));
    }
    return element("h2", "Tuning") +
           element("p", fmt::format("Measured on {} held-out tokens of {}. Sizes are at {} tokens.",
                                    search->split.held_out.size(), search->provenance,
                                    search->goal.context)) +
           "<table><tr><th>Plan<th>Bits a value<th>Mean KL<th>95% interval\n" + rows + "</table>\n";
  }

  std::string latency() const {
    if (!study_.results.latency) return {};
    const Latency& saved = study_.results.latency->result;
    const Latency timed =
        LatencyMeter(nullptr, saved, resolve_all(study_.results.latency->presets, shape_))
            .measure(plans_, saved.request);
    const auto times_of = [](const PlanLatency& plan) {
      Cells cells;
      for (const Operation operation : kOperations) {
        const std::optional<Timing> total = plan.total(operation);
        cells.push_back(total ? duration_text(total->median) : "–");
      }
      return cells;
    };
    return element("h2", "Latency") +
           element("p",
                   fmt::format("Measured on {}, with KV Lens's own kernels and synthetic data: all "
                               "layers, for {} × {} tokens. Attention over bfloat16 takes {}.",
                               timed.device_name, timed.request.workload.batch,
                               timed.request.workload.tokens, times_of(timed.unquantized).back())) +
           table({"Encode", "Decode", "Attend"},
                 [&](size_t preset) { return times_of(timed.plans[preset]); });
  }

  std::string choice() const {
    const WrittenPreset& chosen = study_.presets[study_.active];
    const Engine& engine = *study_.engine;
    ExportOptions options = study_.engine_options;
    options.source = options.replaced = std::nullopt;  // their other settings may be secrets
    const ExportPreview preview = preview_export(chosen.preset, shape_, engine, options);
    std::string html = "<h2>The chosen preset: " + name(study_.active) + "</h2>\n" +
                       element("pre", chosen.yaml) +
                       element("h2", fmt::format("For {}", engine.title));
    if (!preview.result) return html + element("p", refusal_of(engine, preview.obstacles));
    for (const ExportFile& file : preview.result->files)
      html += element("p", file.path.string()) + element("pre", file.content);
    if (!preview.result->command.empty()) html += element("pre", preview.result->command);
    return html + element("p", joined(preview.result->notes, "\n"));
  }

  const Study& study_;
  const ModelShape& shape_;
  std::vector<Plan> plans_;
  std::vector<std::optional<Analysis>> analyses_;
};

}  // namespace

FileKind report_kind() {
  return {"a report of KV Lens", [](const std::filesystem::path& path) {
            const std::string_view head = kPageStart.substr(0, kPageStart.find("<style>"));
            return read_start(path, head.size()) == head;
          }};
}

std::string html_report(const Study& study) { return without_secrets(Report(study).page()); }

}  // namespace kvlens
