// What is read is checked against the job and the model's shape, since a merge indexes by those.

#include "core/workbench/parts/work_records.h"

#include "core/base/token_ranges.h"

namespace kvlens {
namespace {

/// One entry for each plan.
template <typename Entry, typename Record>
void record_by_plan(const Archive& a, std::vector<Entry>& entries, std::span<const Plan> plans,
                    Record record) {
  auto plan = plans.begin();
  a.list(entries, plans.size(), plans.size(), [&](const Archive& item, Entry& entry) {
    entry.plan = *plan++;
    item["calibration"].texts(entry.fit_notes);
    record(item, entry);
  });
}

/// Some of `count` items, each by its index.
template <typename Item, typename Record>
void record_items(const Archive& a, std::map<int64_t, Item>& items, int64_t count, Record record) {
  a.map(items, [&](const Archive& entry, int64_t& index, Item& item) {
    entry["index"].whole(index, 0, count - 1);
    record(entry, index, item);
  });
}

void record_log(const Archive& a, CacheLog& log) {
  a["quantized_by_layer"].wholes(log.quantized_values.items(), 0, Archive::kAny);
  a["quantized_by_layer"].require(log.quantized_values.size() == a.layers(),
                                  "a count for each layer");
  a["overflow"].maybe(log.overflow, [](const Archive& item, CacheOverflow& at) {
    item["layer"].whole(at.layer, 0, kMaxLayers - 1);
    item["side"].choice(at.side, kSideWords);
    item["head"].whole(at.head, 0, kMaxHeads);
    item["token"].whole(at.token, 0, kMaxTokens);
  });
}

void record_own(const Archive& a, const Job& job, QualityPart& part) {
  std::vector<const Predictions*> all_runs;
  for (const auto& [window, runs] : part.windows) {
    for (const Predictions& run : runs) all_runs.push_back(&run);
  }
  const Baseline& layout = part.layout;
  record_text(a["text"], part.layout, all_runs);
  record_by_plan(a["plans"], part.qualities, plans_of(job.presets()),
                 [&](const Archive& item, Quality& quality) {
                   item["judged_from"].whole(quality.judged_from, 0, kMaxTokens);
                   item["left_out"].list(quality.left_out, 0, kMaxTokens, record_range);
                   item.require(merged(quality.left_out) == quality.left_out &&
                                    !without(layout.scored, quality.left_out).empty(),
                                "ascending positions that leave some to score");
                   item["warnings"].texts(quality.warnings);
                 });
  const size_t count = part.qualities.size() + 1;
  record_items(a["windows"], part.windows, std::ssize(layout.window_starts),
               [&](const Archive& entry, int64_t window, std::vector<Predictions>& runs) {
                 const int64_t start = layout.window_starts[window];
                 entry.require(window == 0 || layout.window_starts[window - 1] < start,
                               "a window that has tokens");
                 const auto length = static_cast<size_t>(layout.window_at(start).size());
                 entry["runs"].list(runs, count, count, [&](const Archive& item, Predictions& run) {
                   item["kl"].reals(run.kl, length);
                   record_predictions(item, run, length);
                   record_log(item, run.log);
                 });
               });
}

void record_own(const Archive& a, const Job& job, NeedlePart& part) {
  NeedleResult& result = part.result;
  a["provenance"].text(result.provenance);
  record_haystack(a, result.haystack);
  record_by_plan(a["plans"], result.scores, with_baseline(plans_of(job.presets()), job.shape()),
                 [](const Archive&, NeedleScore&) {});
  const size_t count = result.scores.size();
  record_items(a["answers"], part.trials, std::ssize(result.haystack.trials),
               [&](const Archive& entry, int64_t, NeedlePart::Trial& trial) {
                 record_bytes(entry["prompt"], trial.prompt);
                 entry["cached_tokens"].whole(trial.cached_tokens, 1, kMaxTokens);
                 entry["runs"].list(trial.answers, count, count,
                                    [](const Archive& item, auto& answer) {
                                      record_bytes(item["bytes"], answer.first);
                                      record_log(item, answer.second);
                                    });
               });
}

void record_own(const Archive& a, const Job& job, RepliesPart& part) {
  Replies& result = part.result;
  record_prompts(a, result);
  a["are_chats"].flag(part.are_chats);
  record_by_plan(a["plans"], result.by_plan, with_baseline(plans_of(job.presets()), job.shape()),
                 [](const Archive&, PlanReplies&) {});
  const size_t count = result.by_plan.size();
  record_items(a["replies"], part.replies, std::ssize(result.prompts),
               [&](const Archive& entry, int64_t, auto& replies) {
                 entry["runs"].list(replies, count, count, [](const Archive& item, auto& reply) {
                   record_reply(item, reply.first);
                   record_log(item, reply.second);
                 });
               });
}

void record_shares(const Archive& a, PlanSensitivity& one) {
  a["scored_tokens"].whole(one.scored_tokens, 1, kMaxTokens);
  a["longest_window"].whole(one.longest_window, 1, kMaxTokens);
  a["provenance"].text(one.provenance);
  auto planned = one.plan.layers.begin();
  a["layers"].by_slot(one.if_quantized, [&](const Archive& layer, BySide<std::vector<double>>& kl) {
    for (const Side side : kSides)
      layer[std::string(name_of(side))].reals(kl[side], planned->shape.kv_heads);
    ++planned;
  });
}

void record_own(const Archive& a, const Job& job, SensitivityPart& part) {
  record_by_plan(a["plans"], part.uncorrected, plans_of(job.presets()), record_shares);
  const size_t count = correcting_groups(a.layers()).size();
  a["trials"].list(part.trials, count, count,
                   [](const Archive& item, SensitivityPart::Trial& trial) {
                     item["predicted"].real(trial.predicted);
                     item["mean"].real(trial.measured.mean);
                     item["mean_square"].real(trial.measured.mean_square);
                   });
  a["noise_floor"].real(part.noise_floor);
}

void record_own(const Archive& a, const Job& /*job*/, CalibrationPart& part) {
  a["notes"].texts(part.notes);
  int64_t documents = 0;
  a["texts"].list(part.texts, 1, kMaxTokens, [&](const Archive& item, CalibrationPart::Text& text) {
    item["name"].text(text.name);
    item["documents"].whole(text.documents, 1, kMaxTokens);
    documents += text.documents;
  });
  record_items(a["captures"], part.captures, documents, [](const Archive&, int64_t, Capture&) {});
}

}  // namespace

void record_work(const Archive& a, const Job& job, PartWork& work) {
  if (a.is_reading()) {
    work = std::to_array<PartWork>({QualityPart(), NeedlePart(), RepliesPart(), SensitivityPart(),
                                    CalibrationPart()})[static_cast<size_t>(job.kind)];
  }
  std::visit([&](auto& own) { record_own(a, job, own); }, work);
}

}  // namespace kvlens
