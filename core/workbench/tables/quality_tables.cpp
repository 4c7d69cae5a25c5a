#include "core/workbench/tables/quality_tables.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/base/token_ranges.h"
#include "core/workbench/tables/deployment_text.h"

namespace kvlens {
namespace {

Table parts_table(std::string title, Column first, std::span<const KlOfPart> parts) {
  Table table{.title = std::move(title)};
  table.add(std::move(first), parts, [](const KlOfPart& part) { return Cell{part.name}; });
  table.add({"Scored tokens", "The tokens whose predictions count"}, parts,
            [](const KlOfPart& part) { return count_cell(part.tokens); });
  table.add(mean_kl_column(), parts, [](const KlOfPart& part) { return number_cell(part.mean); });
  table.add(median_kl_column(), parts,
            [](const KlOfPart& part) { return number_cell(part.median); });
  table.add(p999_kl_column(), parts, [](const KlOfPart& part) { return number_cell(part.p999); });
  return table;
}

Table needle_grid_table(const NeedleResult& result, size_t score, Labels labels) {
  const NeedleGrid& grid = result.haystack.grid;
  Table table{.caption =
                  needle_label(result, score, labels) + ": " + needle_total(result.scores[score])};
  table.add(Column::of_text("Tokens \\ depth"), grid.lengths,
            [](int64_t length) { return Cell{std::to_string(length)}; });
  const auto depths = static_cast<int>(grid.depths.size());
  for (int depth = 0; depth < depths; ++depth) {
    table.add_by_row(
        {fmt::format("{}%", grid.depths[depth])}, grid.lengths.size(), [&](size_t length) {
          const int cell = static_cast<int>(length) * depths + depth;
          const int found = result.found_in(cell, result.scores[score]);
          return Cell{
              fmt::format("{}{}/{}", result.is_evidence(cell) ? "" : "?", found, grid.repeats),
              found};
        });
  }
  return table;
}

}  // namespace

std::string scored_text(const Quality& quality) {
  const Baseline& baseline = *quality.baseline;
  const size_t windows = baseline.window_starts.size();
  const int64_t scored = tokens_in(baseline.scored);
  const std::string tokens =
      scored < std::ssize(baseline.ids)
          ? fmt::format("the assistant's {} of {} tokens", scored, baseline.ids.size())
          : fmt::format("{} tokens", scored);
  const std::string parts = baseline.documents.size() > 1
                                ? fmt::format(" in {} documents", baseline.documents.size())
                            : windows > 1 ? fmt::format(" (in {} windows)", windows)
                                          : "";
  return fmt::format("{}{} of {}", tokens, parts, baseline.provenance);
}

std::string quoted_text(std::string_view bytes) {
  // A token may be part of a character.
  std::string whole;
  for (size_t bad = 0; (bad = first_invalid_utf8(bytes)) != std::string_view::npos;
       bytes.remove_prefix(bad + 1))
    whole.append(bytes.substr(0, bad)).append("\uFFFD");
  return "“" + printable(replace_all(whole.append(bytes), "\n", "↵")) + "”";
}

Table kl_by_document_table(std::span<const KlOfPart> parts) {
  return parts_table("KL by document", Column::of_text("Document"), parts);
}

Table kl_by_cache_length_table(std::span<const KlOfPart> parts) {
  return parts_table("KL by position",
                     Column::of_text("Position", "The token's place in its own sequence"), parts);
}

Table worst_passages_table(std::span<const WorstPassage> passages) {
  Table table{.title = "The worst passages"};
  const auto add_text = [&](Column column, std::string WorstPassage::*text) {
    table.add(std::move(column), passages,
              [=](const WorstPassage& one) { return Cell{quoted_text(one.*text)}; });
  };
  table.add({"KL", "Of this one prediction, in nats"}, passages,
            [](const WorstPassage& one) { return number_cell(one.kl); });
  table.add(Column::of_text("Document", "Its file, and its line there"), passages,
            [](const WorstPassage& one) { return Cell{one.document}; });
  add_text(Column::of_text("Unquantized", "The likeliest next token with an unquantized cache"),
           &WorstPassage::exact_choice);
  add_text(Column::of_text("Preset", "The likeliest next token with this preset"),
           &WorstPassage::own_choice);
  add_text(Column::of_text("After", "The text before that prediction"), &WorstPassage::text);
  return table;
}

Table quality_table(std::span<const SharedQuality> qualities, const std::string& model,
                    int64_t context, Labels labels, const std::string& missing) {
  Table table{.title = title_for("Next-token predictions", model)};
  table.add_by_row(preset_column(), qualities.size(), [&](size_t i) {
    return preset_cell(labels, i, qualities[i] ? qualities[i]->plan.name : "");
  });
  const auto add = [&](Column column, const std::function<Cell(const Quality&)>& cell_of) {
    table.add(std::move(column), qualities, [&](const SharedQuality& quality) {
      return quality ? cell_of(*quality) : Cell{missing};
    });
  };
  add(bits_column(), [](const Quality& one) { return bits_cell(one.bits_per_value); });
  add(mean_kl_column(), [](const Quality& one) { return number_cell(one.kl_mean); });
  add(kl_interval_column(), [](const Quality& one) { return interval_cell(one.kl_interval); });
  if (std::ranges::any_of(qualities,
                          [=](const SharedQuality& one) { return one && one->window < context; }))
    add(kl_length_column(),
        [=](const Quality& one) { return kl_length_cell(one.window, context); });
  add(median_kl_column(), [](const Quality& one) { return number_cell(one.kl_median); });
  add({"p99 KL", "The KL that 1% of the tokens exceed"},
      [](const Quality& one) { return number_cell(one.kl_p99); });
  add(p999_kl_column(), [](const Quality& one) { return number_cell(one.kl_p999); });
  add({"Max KL", "The largest KL of any token"},
      [](const Quality& one) { return number_cell(one.kl_max); });
  add(Column::in("%", "Top-1 agreement",
                 "How often the most likely token is the same as the unquantized model's"),
      [](const Quality& one) { return percent_cell(one.top1_agreement); });
  add({"Perplexity", "The text's perplexity with this preset's KV cache"},
      [](const Quality& one) { return fixed_cell(one.perplexity, 3); });
  add({kQuantizedValuesHeading, "Counted while the model ran"}, [](const Quality& one) {
    return one.quantized_values == 0 ? Cell{"none", 0} : count_cell(one.quantized_values);
  });

  std::vector<std::string> provenances;
  for (const SharedQuality& quality : qualities)
    provenances.push_back(quality ? "Measured on " + scored_text(*quality) + "." : "");
  table.caption = joined_distinct(provenances);
  if (table.caption.empty()) return table;
  table.notes = {"KL divergence is in nats, from the same model with an unquantized cache."};
  std::vector<std::vector<std::string>> notes(qualities.size());
  for (size_t i = 0; i < qualities.size(); ++i) {
    if (!qualities[i]) continue;
    // A preset that was calibrated on the text's start is scored on fewer tokens.
    notes[i].push_back(
        fmt::format("With an unquantized cache, the perplexity of the same tokens is {}.",
                    fixed_cell(qualities[i]->baseline_perplexity, 3).text));
    if (provenances[i] != table.caption) notes[i].push_back(provenances[i]);  // of another run
    if (const double noise = qualities[i]->baseline->noise_kl; noise > 0) {
      notes[i].push_back(fmt::format(
          "The model's 16-bit rounding alone causes a KL of {}, measured at the start of the text.",
          number_text(noise, 2)));
    }
    notes[i].push_back(arithmetic_sentence(qualities[i]->plan));
    std::ranges::copy(qualities[i]->fit_notes, std::back_inserter(notes[i]));
  }
  table.add_row_notes(notes);
  return table;
}

std::string needle_label(const NeedleResult& result, size_t score, Labels labels) {
  return score == 0 ? "Unquantized"
                    : preset_cell(labels, score - 1, result.scores[score].plan.name).text;
}

std::string needle_total(const NeedleScore& score) {
  return fmt::format("{} of {} found", std::ranges::count(score.found, true), score.found.size());
}

std::string needle_method(const NeedleResult* result) {
  std::string method =
      "A number is hidden in a long text, and the model is asked for it. Every preset gets the "
      "same prompts, and decoding is greedy.";
  if (result != nullptr) method += fmt::format(" Measured on {}.", result->provenance);
  return method;
}

Table mcnemar_table(const NeedleResult& result, Labels labels) {
  Table table{
      .caption = "McNemar's exact two-sided test, on the needles that only one of a pair finds.",
      .columns = {Column::of_text("Pair"),
                  {"Only first finds", "Needles that the first finds and the second misses"},
                  {"Only second finds", "Needles that the second finds and the first misses"},
                  {"McNemar's p", "How likely so uneven a split is if both are equally good"},
                  Column::of_text("Significant", "Whether p is under 0.05")}};
  for (size_t first = 0; first < result.scores.size(); ++first) {
    const std::string label = needle_label(result, first, labels);
    if (first > 0)
      table.notes.push_back(
          fmt::format("{}: {}", label, arithmetic_sentence(result.scores[first].plan)));
    for (const std::string& note : result.scores[first].fit_notes)
      table.notes.push_back(fmt::format("{}: {}", label, note));
    for (size_t second = first + 1; second < result.scores.size(); ++second) {
      const auto [only_first, only_second, p] =
          paired_counts(result.scores[first].found, result.scores[second].found);
      table.rows.push_back({{label + " vs. " + needle_label(result, second, labels)},
                            count_cell(only_first),
                            count_cell(only_second),
                            number_cell(p),
                            {p < kSignificance ? "yes" : "no"}});
    }
  }
  return table;
}

std::vector<Table> needle_tables(const NeedleResult& result, const std::string& model,
                                 Labels labels) {
  std::vector<Table> tables;
  tables.reserve(result.scores.size() + 1);
  for (size_t score = 0; score < result.scores.size(); ++score)
    tables.push_back(needle_grid_table(result, score, labels));
  tables.front().title = title_for(kNeedleTitle, model);
  tables.front().caption.insert(0, needle_method(&result) + "\n\n");
  if (result.cells_without_evidence() > 0)
    tables.back().notes.emplace_back(
        "In a cell marked ?, the unquantized model fails too, so it is no evidence about a "
        "preset.");
  tables.push_back(mcnemar_table(result, labels));
  return tables;
}

}  // namespace kvlens
