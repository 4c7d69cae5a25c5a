// How a study holds errors, qualities, needles and latency. What is read is checked against the
// model's shape, since the views index by that.

#include <algorithm>
#include <charconv>
#include <set>

#include "core/workbench/study/archive.h"

namespace kvlens {
namespace {

constexpr int64_t kLargestId = std::numeric_limits<int32_t>::max();
constexpr size_t kChoices = TopChoices().size();
constexpr auto kAlongWords = std::to_array<std::string_view>({"context", "batch"});

void record_scales(const Archive& a, ScaleReport& report, const LayerPlan& layer, Side side) {
  a["origin"].choice(report.use.origin, kFitOriginNames);
  const bool is_saved =
      report.use.origin == FitOrigin::loaded || report.use.origin == FitOrigin::calibrated;
  a["origin"].require(!is_saved || layer.calibrations[side],
                      "an origin that matches the preset's calibration");
  a["judged_from"].whole(report.use.judged_from, 0, kMaxTokens);
  a["set_aside"].flag(report.use.saved_fit_skipped);
  a["least"].real(report.least_scale);
  a["greatest"].real(report.greatest_scale);
  a["clipped"].reals(report.clipped, layer.shape.kv_heads, true);
  a["flushed"].reals(report.flushed, report.clipped.size());
}

void record_attention(const Archive& a, LayerErrors& errors, const LayerShape& shape) {
  a["attention_kl"].reals(errors[Metric::attention_kl], shape.heads, true);
  const size_t heads = errors[Metric::attention_kl].size();
  a["output_nmse"].reals(errors[Metric::output_nmse], heads);
  a["logit_bias"].reals(errors.logit_bias, heads);
  a["logit_variance"].reals(errors.logit_variance, heads);
  a["first_token_share"].reals(errors.first_token_share, heads);
}

void record_layer(const Archive& a, LayerErrors& errors, const LayerPlan& layer) {
  const LayerShape& shape = layer.shape;
  record_attention(a, errors, shape);
  if (!shape.readers.empty()) {
    const size_t count = shape.readers.size() + 1;
    a["by_reader"].list(errors.by_reader, 0, count, [&](const Archive& item, LayerErrors& own) {
      record_attention(item, own, shape);
    });
    a["by_reader"].require(errors.by_reader.empty() || errors.by_reader.size() == count,
                           "an entry for each layer that reads the cache");
  }
  a["quantized_tokens"].whole(errors.quantized_tokens, 0, kMaxTokens);
  for (const Side side : kSides) {
    a[fmt::format("{}_nmse", name_of(side))].reals(errors[nmse_of(side)], shape.kv_heads);
    std::vector<double>& kl = errors[kl_of(side)];
    if (const Archive shares = a[std::string(name_of(kl_of(side)))];
        a.is_reading() ? shares.is_present() : !kl.empty())
      shares.reals(kl, shape.kv_heads);
    record_scales(a[fmt::format("{}_scales", name_of(side))], errors.scales[side], layer, side);
  }
  a.require(errors[Metric::key_kl].size() == errors[Metric::value_kl].size(),
            "the KL of both sides, or of neither");
  a["overflows"].list(errors.overflows, 0, 2 * shape.kv_heads,
                      [&](const Archive& item, Overflow& at) {
                        item["side"].choice(at.side, kSideWords);
                        item["head"].whole(at.head, 0, shape.kv_heads - 1);
                        item["token"].whole(at.first_token, 0, kMaxTokens);
                        item["count"].whole(at.count, 0, kMaxTokens);
                      });
}

void record_analysis(const Archive& a, std::pair<Preset, Analysis>& entry) {
  Analysis& analysis = entry.second;
  a["preset"].preset(entry.first);
  record_served(a, entry.first, analysis.plan);
  a["device"].text(analysis.device);
  if (a["kl_provenance"].is_present()) a["kl_provenance"].text(analysis.kl_provenance);
  a["tokens"].whole(analysis.tokens, 1, kMaxTokens);
  auto planned = analysis.plan.layers.begin();
  a["layers"].by_slot(analysis.if_quantized, [&](const Archive& item, LayerErrors& errors) {
    record_layer(item, errors, *planned++);
  });
}

void record_layout(const Archive& a, Baseline& baseline) {
  const TokenRange all{0, std::ssize(baseline.ids)};
  if (!a["scored"].is_present()) {
    // Studies of 0.1.0 have one text, and score all of it.
    baseline.scored = {all};
    baseline.documents = {{"the text", all}};
    baseline.window_limit = baseline.window_starts.size() > 1 ? baseline.window_starts[1] : 0;
    return;
  }
  a["window_limit"].whole(baseline.window_limit, 0, kMaxTokens);
  a["scored"].list(baseline.scored, 1, kMaxTokens, record_range);
  int64_t end = 0;
  for (const TokenRange range : baseline.scored) {
    a["scored"].require(end <= range.begin && range.begin < range.end && range.end <= all.end,
                        "ascending positions within the text");
    end = range.end;
  }
  end = 0;
  a["documents"].list(baseline.documents, 1, kMaxTokens,
                      [&](const Archive& item, Baseline::Part& part) {
                        item["name"].text(part.name);
                        item["end"].whole(part.positions.end, end + 1, all.end);
                        part.positions.begin = std::exchange(end, part.positions.end);
                      });
  a["documents"].require(end == all.end, "documents that cover the text");
}

void record_baseline(const Archive& a, Baseline& baseline,
                     std::span<const MeasuredPlan> qualities) {
  std::vector<const Predictions*> runs{&baseline.predictions};
  for (const MeasuredPlan& checked : qualities) runs.push_back(&checked.quality->predictions);
  record_text(a, baseline, runs);
  a["perplexity"].real(baseline.perplexity);
  record_predictions(a, baseline.predictions, baseline.ids.size());
}

void record_qualities(const Archive& a, std::vector<MeasuredPlan>& qualities) {
  std::vector<std::shared_ptr<const Baseline>> baselines;
  for (const MeasuredPlan& checked : qualities) {
    if (std::ranges::count(baselines, checked.quality->baseline) == 0)
      baselines.push_back(checked.quality->baseline);
  }
  a["baselines"].list(baselines, 0, Results::kMostKept, [&](const Archive& item, auto& shared) {
    item.maybe(shared,
               [&](const Archive&, Baseline& one) { record_baseline(item, one, qualities); });
    item.require(shared != nullptr, "a baseline");
  });
  a["qualities"].list(
      qualities, 0, Results::kMostKept, [&](const Archive& item, MeasuredPlan& checked) {
        Quality quality = checked.quality ? *checked.quality : Quality();
        record_figures(item, checked.preset, quality);
        size_t index = std::ranges::find(baselines, quality.baseline) - baselines.begin();
        item["baseline"].whole(index, 0, std::ssize(baselines) - 1);
        quality.baseline = baselines[index];
        Predictions& predictions = quality.predictions;
        item["kl"].reals(predictions.kl, quality.baseline->ids.size());
        record_predictions(item, predictions, predictions.kl.size());
        item.require(merged(quality.left_out) == quality.left_out &&
                         tokens_in(quality.left_out, {std::ssize(predictions.kl), kMaxTokens}) == 0,
                     "ascending positions within the text");
        item["quantized_by_layer"].wholes(predictions.log.quantized_values.items(), 0,
                                          Archive::kAny);
        item["quantized_by_layer"].require(predictions.log.quantized_values.size() == a.layers(),
                                           "a count for each layer");
        if (!item["window"].is_present()) quality.summarize_kl();
        checked.quality = std::make_shared<const Quality>(std::move(quality));
      });
}

void record_needles(const Archive& a, Compared<NeedleResult>& needles) {
  record_presets(a["presets"], needles.presets);
  const Preset exact = baseline_preset();
  a["provenance"].text(needles.result.provenance);
  record_haystack(a, needles.result.haystack);
  const size_t trials = needles.result.haystack.trials.size();
  size_t next = 0;
  a["scores"].list(needles.result.scores, needles.presets.size() + 1, needles.presets.size() + 1,
                   [&](const Archive& item, NeedleScore& score) {
                     record_served(item, next == 0 ? exact : needles.presets[next - 1], score.plan);
                     ++next;
                     item["answers"].texts(score.answers);
                     item["found"].wholes(score.found, 0, 1);
                     item.require(score.answers.size() == trials && score.found.size() == trials,
                                  "an answer for each trial");
                     item["quantized_values"].whole(score.quantized_values, 0, Archive::kAny);
                     item["calibration"].texts(score.fit_notes);
                     item["warnings"].texts(score.warnings);
                   });
}

void record_timing(const Archive& a, Timing& timing) {
  a["low"].real(timing.low);
  a["median"].real(timing.median);
  a["high"].real(timing.high);
  a["bytes"].whole(timing.bytes, 0, Archive::kAny / kMaxLayers);
}

void record_layer_times(const Archive& a, LayerLatency& layer) {
  for (const Operation operation : kOperations) {
    a[std::string(name_of(operation))].maybe(layer.by_operation[static_cast<size_t>(operation)],
                                             record_timing);
  }
  a.require(!layer[Operation::attend] || (layer[Operation::encode] && layer[Operation::decode]),
            "encode and decode times wherever there is an attend time");
  a["fused"].flag(layer.fused);
  a["estimate"].maybe_real(layer.estimate);
  a["gap"].text(layer.gap);
}

void record_latency(const Archive& a, Compared<Latency>& timed) {
  record_presets(a["presets"], timed.presets);
  Latency& latency = timed.result;
  Workload& workload = latency.request.workload;
  a["device"].choice(latency.device, kDeviceWords);
  a["device_name"].text(latency.device_name);
  a["batch"].whole(workload.batch, 1, kMaxTokens);
  a["tokens"].whole(workload.tokens, 1, kMaxTokens);
  a["along"].choice(latency.request.along, kAlongWords);
  a["curve"].list(latency.curve, 1, 64, [](const Archive& item, Workload& point) {
    item["batch"].whole(point.batch, 1, kMaxTokens);
    item["tokens"].whole(point.tokens, 1, kMaxTokens);
  });
  record_timing(a["copy"], latency.copy);
  const auto record_plan = [&](const Archive& item, PlanLatency& plan) {
    item["typical_layer"].slot(plan.typical_slot);
    item["curve"].list(plan.curve, latency.curve.size(), latency.curve.size(), record_layer_times);
    item["layers"].by_slot(plan.layers, record_layer_times);
  };
  record_plan(a["unquantized"], latency.unquantized);
  a["plans"].list(latency.plans, timed.presets.size(), timed.presets.size(), record_plan);
}

}  // namespace

void record_predictions(const Archive& a, Predictions& predictions, size_t positions) {
  std::vector<double> logs(predictions.log_probability.begin(), predictions.log_probability.end());
  std::vector<int32_t> tokens;
  std::vector<double> shares;
  for (const TopChoices& choices : predictions.choices) {
    for (const TokenChoice& choice : choices) {
      tokens.push_back(choice.token);
      shares.push_back(choice.probability);
    }
  }
  a["log_probability"].reals(logs, positions);
  a["choice_probabilities"].reals(shares, kChoices * positions);
  a["choice_tokens"].wholes(tokens, 0, kLargestId);
  a["choice_tokens"].require(tokens.size() == shares.size(), "a token for each probability");
  predictions.log_probability.assign(logs.begin(), logs.end());
  predictions.choices.resize(positions);
  for (size_t i = 0; i < tokens.size(); ++i)
    predictions.choices[i / kChoices][i % kChoices] = {tokens[i], static_cast<float>(shares[i])};
}

void record_text(const Archive& a, Baseline& baseline, std::span<const Predictions* const> runs) {
  a["provenance"].text(baseline.provenance);
  if (a["noise_kl"].is_present()) a["noise_kl"].real(baseline.noise_kl);
  a["ids"].wholes(baseline.ids, 0, kLargestId);
  std::vector<int64_t>& starts = baseline.window_starts;
  a["window_starts"].wholes(starts, 0, std::ssize(baseline.ids) - 1);
  a["window_starts"].require(!starts.empty() && starts[0] == 0 && std::ranges::is_sorted(starts),
                             "ascending positions from 0");
  record_layout(a, baseline);

  std::map<int64_t, std::string> spellings;
  if (!a.is_reading()) {
    std::set<int64_t> used(baseline.ids.begin(), baseline.ids.end());
    for (const Predictions* run : runs) {
      for (const TopChoices& choices : run->choices) {
        for (const TokenChoice& choice : choices) used.insert(choice.token);
      }
    }
    for (const int64_t id : used) spellings[id] = baseline.bytes_of(id);
  }
  a["spellings"].map(spellings, [](const Archive& item, int64_t& id, std::string& bytes) {
    item["id"].whole(id, 0, kLargestId);
    record_bytes(item["bytes"], bytes);
  });
  baseline.bytes_of = [spellings = std::move(spellings)](int64_t id) {
    return spellings.contains(id) ? spellings.at(id) : std::string();
  };
}

void record_haystack(const Archive& a, Haystack& haystack) {
  NeedleGrid& grid = haystack.grid;
  a["lengths"].wholes(grid.lengths, 1, kMaxTokens);
  a["depths"].wholes(grid.depths, 0, 100);
  a["repeats"].whole(grid.repeats, 1, kMostNeedleTrials);
  const double cells =
      static_cast<double>(grid.lengths.size()) * static_cast<double>(grid.depths.size());
  a.require(cells >= 1 && cells * grid.repeats <= kMostNeedleTrials,
            "a grid within the limit on trials");
  const size_t trials = static_cast<size_t>(cells) * grid.repeats;
  a["trials"].list(haystack.trials, trials, trials, [](const Archive& item, NeedleTrial& trial) {
    item["length"].whole(trial.length, 1, kMaxTokens);
    item["depth"].whole(trial.depth, 0, 100);
    item["number"].text(trial.number);
  });
}

void record_bytes(const Archive& a, std::string& bytes) {
  std::string digits;
  for (const unsigned char byte : bytes) digits += fmt::format("{:02x}", byte);
  a.text(digits);
  bytes.resize(digits.size() / 2);
  for (size_t i = 0; i < bytes.size(); ++i) {
    unsigned char byte = 0;
    const char* pair = digits.data() + 2 * i;
    a.require(std::from_chars(pair, pair + 2, byte, 16).ptr == pair + 2, "hexadecimal digits");
    bytes[i] = static_cast<char>(byte);
  }
}

void record_presets(const Archive& a, std::vector<Preset>& presets) {
  a.list(presets, 1, kMaxCompared,
         [](const Archive& item, Preset& preset) { item.preset(preset); });
}

void record_figures(const Archive& a, Preset& preset, Quality& quality) {
  a["preset"].preset(preset);
  record_served(a, preset, quality.plan);
  a["judged_from"].whole(quality.judged_from, 0, kMaxTokens);
  if (a["left_out"].is_present()) {
    a["left_out"].list(quality.left_out, 0, kMaxTokens, record_range);
  } else if (quality.judged_from > 0) {
    quality.left_out = {{0, quality.judged_from}};
  }
  a["bits_per_value"].real(quality.bits_per_value);
  a["quantized_values"].whole(quality.quantized_values, 0, Archive::kAny);
  a["kl_mean"].real(quality.kl_mean);
  a["kl_low"].real(quality.kl_interval.low);
  a["kl_high"].real(quality.kl_interval.high);
  a["kl_p99"].real(quality.kl_p99);
  a["kl_max"].real(quality.kl_max);
  if (a["window"].is_present()) {
    a["window"].whole(quality.window, 0, kMaxTokens);
    a["scored_tokens"].whole(quality.scored_tokens, 0, kMaxTokens);
    a["documents"].whole(quality.documents, 0, kMaxTokens);
    a["kl_median"].real(quality.kl_median);
    a["kl_p999"].real(quality.kl_p999);
  }
  a["top1_agreement"].real(quality.top1_agreement);
  a["perplexity"].real(quality.perplexity);
  a["baseline_perplexity"].real(quality.baseline_perplexity);
  a["calibration"].texts(quality.fit_notes);
  a["warnings"].texts(quality.warnings);
}

void record_results(const Archive& a, Results& results) {
  a["errors"].list(results.errors, 0, Results::kMostKept, record_analysis);
  record_qualities(a, results.qualities);
  a["needles"].maybe(results.needles, record_needles);
  a["replies"].maybe(results.replies, record_replies);
  a["advice"].maybe(results.advice, record_advice);
  a["latency"].maybe(results.latency, record_latency);
  a["tuning"].maybe(results.tuning, record_tuning);
}

}  // namespace kvlens
