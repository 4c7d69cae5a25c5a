#pragma once

// What presets do to the model's output.

#include "core/measure/quality/breakdown.h"
#include "core/measure/quality/evaluator.h"
#include "core/measure/quality/needle.h"
#include "core/workbench/tables/columns.h"

namespace kvlens {

/// "512 tokens of notes.txt, in float32 on CPU"
std::string scored_text(const Quality& quality);

inline constexpr const char* kQuantizedValuesHeading = "Values quantized";

/// KL divergence, top-1 agreement and perplexity. A null result needs a label, and its figures are
/// `missing`. `context` is the deployment's.
Table quality_table(std::span<const SharedQuality> qualities, const std::string& model,
                    int64_t context, Labels labels = {}, const std::string& missing = kNoFigure);

// Where one result's KL arises. A row stands for the same item of `breakdown.h`.
Table kl_by_document_table(std::span<const KlOfPart> parts);
Table kl_by_cache_length_table(std::span<const KlOfPart> parts);
Table worst_passages_table(std::span<const WorstPassage> passages);

/// For a text from the model or the corpus, on one line.
std::string quoted_text(std::string_view bytes);
inline constexpr double kSignificance = 0.05;

inline constexpr const char* kNeedleTitle = "Needle-in-a-haystack test";

// In these, `labels` name the presets, and `score` counts the unquantized model's first.
std::string needle_label(const NeedleResult& result, size_t score, Labels labels);
/// "57 of 60 found"
std::string needle_total(const NeedleScore& score);
/// How the test works, and on what it ran. The result may be null.
std::string needle_method(const NeedleResult* result);

/// McNemar's test for every pair of scores. Its notes are those of the presets' calibrations.
Table mcnemar_table(const NeedleResult& result, Labels labels = {});
/// For each score, the needles found by length and depth; and then `mcnemar_table`.
std::vector<Table> needle_tables(const NeedleResult& result, const std::string& model,
                                 Labels labels = {});

}  // namespace kvlens
