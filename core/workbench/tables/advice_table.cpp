// The candidates of advice, side by side.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/workbench/tables/advice_text.h"

namespace kvlens {
namespace {

std::string advice_caption(const Advice& advice) {
  const Deployment& deployment = advice.question.deployment();
  std::string words = fmt::format(
      "Sizes and times are estimated for {} on {} × {}, with sequences of {} tokens.",
      advice.question.engine().title, deployment.gpus, deployment.gpu.title, deployment.context);
  if (!advice.is_measured()) return words;
  const Quality& quality = *advice.today().quality;
  return words + fmt::format(" KL is measured on {} scored tokens in {} document{} of {}.",
                             quality.scored_tokens, quality.documents,
                             quality.documents == 1 ? "" : "s", advice.provenance);
}

void add_advice_notes(const Advice& advice, Table& table) {
  table.notes = advice.notes;
  std::vector<std::vector<std::string>> notes;
  for (const Candidate& own : shown_candidates(advice)) {
    std::vector<std::string>& row = notes.emplace_back();
    if (own.quality) row = own.quality->fit_notes;
    if (own.needs_build)
      row.emplace_back("A default build runs this slowly; the export says how to build it.");
  }
  table.add_row_notes(notes);
  if (!advice.yardsticks.empty()) {
    table.notes.push_back(
        fmt::format("For scale, the layers' weights were rounded to llama.cpp's q8_0 and q4_0, "
                    "with no calibration.{}",
                    advice.today().plan.checkpoint.quant_method.empty()
                        ? ""
                        : " That comes on top of this model's own quantization."));
  }
}

}  // namespace

std::string candidate_verdict(const Advice& advice, size_t index) {
  if (index == advice.candidates.size()) return "With the plugin";
  const Candidate& own = advice.candidates[index];
  std::vector<std::string> words;
  if (index == advice.recommended) words.emplace_back("recommended");
  if (index == advice.runner_up) words.emplace_back("runner-up");
  if (index == advice.near_miss) words.emplace_back("near miss");
  if (index == advice.nearest) words.emplace_back("nearest");
  if (own.kind == Candidate::Kind::today) words.emplace_back("today");
  if (!own.is_served) words.emplace_back("not served");
  if (words.empty()) {
    if (!advice.has_room(own)) return "Too little room";
    if (!own.quality) return "Has the room";
    if (std::isinf(own.kl())) return "Overflows";
    return advice.meets_goal(own) ? "Meets the goal" : "KL too high";
  }
  return sentence_case(joined(words));
}

Table candidates_table(const Advice& advice, const std::string& missing) {
  const std::vector<Candidate> all = shown_candidates(advice);
  const Deployment& deployment = advice.question.deployment();
  Table table{.title = "The plans that were considered", .caption = advice_caption(advice)};
  const auto add_measured = [&](Column column, const std::function<Cell(const Quality&)>& cell_of) {
    table.add(std::move(column), all, [&](const Candidate& own) {
      return own.quality ? cell_of(*own.quality) : Cell{missing};
    });
  };
  table.add(Column::of_text("Plan"), all,
            [](const Candidate& own) { return Cell{candidate_name(own)}; });
  table.add_by_row(Column::of_text("Verdict", "How the plan stands to the goal"), all.size(),
                   [&](size_t i) { return Cell{candidate_verdict(advice, i)}; });
  table.add(bits_column(), all, [](const Candidate& own) { return bits_cell(own.bits_per_value); });
  table.add({"Sequences that fit",
             "How many sequences of the deployment's context fit beside the weights"},
            all,
            [](const Candidate& own) { return estimated(count_cell(own.capacity.sequences)); });
  if (std::ranges::any_of(all, [&](const Candidate& own) {
        return own.capacity.longest_context != all[0].capacity.longest_context;
      })) {
    table.add({"Longest context",
               fmt::format("The most tokens that fit in each sequence, at a batch of {}",
                           deployment.batch)},
              all, [](const Candidate& own) {
                return estimated(count_cell(own.capacity.longest_context));
              });
  }
  if (std::ranges::any_of(all, [](const Candidate& own) { return own.decode_step.has_value(); })) {
    table.add(Column::in("s", "Decode step",
                         "For " + workload_text(advice.timed_batch, deployment.context)),
              all, [](const Candidate& own) {
                return own.decode_step ? estimated(duration_cell(own.decode_step)) : Cell();
              });
  }
  add_measured(mean_kl_column(), [](const Quality& one) { return number_cell(one.kl_mean); });
  if (all[0].quality) {
    add_measured(kl_interval_column(),
                 [](const Quality& one) { return interval_cell(one.kl_interval); });
    if (all[0].quality->window < deployment.context)
      add_measured(kl_length_column(), [&](const Quality& one) {
        return kl_length_cell(one.window, deployment.context);
      });
    add_measured(p999_kl_column(), [](const Quality& one) { return number_cell(one.kl_p999); });
  }
  add_advice_notes(advice, table);
  return table;
}

}  // namespace kvlens
