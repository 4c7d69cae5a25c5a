#include "core/measure/quality/evaluator.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/measure/quality/cache_audit.h"
#include "core/model/tokenizer/tokenizer.h"
#include "core/plan/preset/footprint.h"

namespace kvlens {
namespace {

constexpr size_t kMostRemembered = 64;
/// The exact hidden states of a longer text are computed again for each call.
constexpr int64_t kMostPositionsKept = 16384;

void append(Predictions& to, const Predictions& more) {
  std::ranges::copy(more.kl, std::back_inserter(to.kl));
  std::ranges::copy(more.log_probability, std::back_inserter(to.log_probability));
  std::ranges::copy(more.choices, std::back_inserter(to.choices));
}

/// A window's last position has no token to predict.
double perplexity_of(const Predictions& predictions, std::span<const TokenRange> positions) {
  std::vector<double> known;
  std::ranges::copy_if(items_in(predictions.log_probability, positions), std::back_inserter(known),
                       [](float value) { return !std::isnan(value); });
  return std::exp(-mean_of(known));
}

/// An overlap that crosses the end of the part shows only with some of the tokens after it.
std::span<const int64_t> tokens_to_search(const Corpus& corpus, TokenRange part) {
  return std::span(corpus.ids).first(std::min(corpus.size(), part.end + 2 * TextOverlap::kSureRun));
}

[[noreturn]] void refuse_unscored(const Corpus& corpus, TokenRange part, int64_t window) {
  if (corpus.scored_count(corpus.all()) == 0) {
    throw InputError(
        "{}: its chats have no assistant's turn within the model's context, so nothing can be "
        "scored. Add the replies, or score the prompts too (--score all)",
        corpus.name);
  }
  throw InputError(
      "{}: no assistant's turn starts within the first {} tokens of a chat, so nothing can be "
      "scored. Use more tokens and a longer context, or score the prompts too (--score all)",
      corpus.name, std::min(part.size(), window));
}

std::string left_out_note(const Quality& quality, int64_t positions) {
  const std::vector<TokenRange>& ranges = quality.left_out;
  if (ranges.back().end == quality.judged_from)
    return fmt::format("Scored on the tokens after the first {}.", quality.judged_from);
  return fmt::format(
      "The figures leave out {} of {} tokens that overlap the calibration text, {} {} to {}.",
      tokens_in(ranges), positions,
      ranges.size() == 1 ? "at positions"
                         : fmt::format("in {} passages from position", ranges.size()),
      ranges.front().begin, ranges.back().end - 1);
}

}  // namespace

struct Evaluator::Task {
  Quality quality;
  FittedPlan fitted;
  CacheAudit audit;
};

Evaluator::Evaluator(LanguageModel& model, Calibrator& calibrator, const Corpus& corpus,
                     TokenRange part, int64_t window, Batching batching)
    : model_(model),
      calibrator_(calibrator),
      batching_(batching),
      digests_(tokens_to_search(corpus, part)),
      scores_replies_(corpus.has_chats() && !corpus.scores_prompts),
      layout_{model.provenance(corpus.name), [tokenizer = model.files().tokenizer](int64_t id) {
                return tokenizer ? tokenizer->bytes_of(id) : fmt::format("⟨{}⟩ ", id);
              }} {
  const ModelShape& shape = model.shape();
  if (window > shape.context) {
    throw InputError("{}: a window of {} tokens is longer than the model's maximum context of {}",
                     shape.name, window, shape.context);
  }
  for (const TokenRange source : corpus.pieces(part, window)) {
    add_piece(corpus, source);
    if (source.end < std::min(corpus.document_at(source.begin).tokens.end, part.end))
      layout_.window_limit = window;
  }
  scored_ = tokens_in(layout_.scored);
  if (scored_ == 0 && scores_replies_) refuse_unscored(corpus, part, window);
  if (layout_.longest_window() < 2 || window - corpus.documents.front().bos_prefix < 2)
    throw InputError(
        "each window needs at least two tokens of text to measure the effect of the KV cache");
}

void Evaluator::add_piece(const Corpus& corpus, TokenRange source) {
  Window window = corpus.window(source);
  if (window.scored.empty()) return;
  const int64_t start = std::ssize(layout_.ids);
  layout_.window_starts.push_back(start);
  std::ranges::copy(window.ids, std::back_inserter(layout_.ids));
  for (const TokenRange range : window.scored)
    layout_.scored.push_back({start + range.begin, start + range.end});
  const CorpusDocument& document = corpus.document_at(source.begin);
  if (pieces_.empty() || source.begin == document.tokens.begin)
    layout_.documents.push_back({document.name, {start, start}});
  layout_.documents.back().positions.end = std::ssize(layout_.ids);
  pieces_.push_back({source, std::move(window)});
}

ForwardPass& Evaluator::pass_of(Piece& piece) {
  if (!piece.pass) piece.pass = model_.forward_pass(piece.window);
  return *piece.pass;
}

std::vector<TokenRange> Evaluator::positions_of(std::span<const TokenRange> tokens) const {
  std::vector<TokenRange> positions;
  int64_t start = 0;
  for (const auto& [source, window, pass] : pieces_) {
    const int64_t end = start + std::ssize(window.ids);
    const int64_t shift = end - source.end;
    for (const TokenRange range : tokens) {
      if (range.end <= source.begin || range.begin >= source.end) continue;
      // A window's repeated BOS prefix goes with the first token after it.
      positions.push_back({range.begin <= source.begin ? start : range.begin + shift,
                           std::min(range.end + shift, end)});
    }
    start = end;
  }
  return merged(common_to(merged(std::move(positions)), layout_.scored));
}

std::vector<TokenRange> Evaluator::seen_by(std::span<const TextFingerprint> texts) const {
  std::vector<TokenRange> seen = positions_of(digests_.seen_by(texts));
  if (!scores_replies_) return seen;
  // Chats share their system prompts, and an overlap may reach a little beyond what is shared.
  std::erase_if(seen, [&](TokenRange range) {
    return range.size() < TextOverlap::kNgram && std::ranges::count(layout_.scored, range) == 0;
  });
  return seen;
}

void Evaluator::leave_out_fitted_tokens(const Plan& calibrated, Quality& quality) const {
  const std::vector<TextFingerprint> texts = calibration_texts_of(calibrated);
  std::vector<TokenRange> taken;
  if (calibrator_.is_among(texts)) taken = positions_of(std::array{calibrator_.tokens_taken()});
  quality.left_out = seen_by(texts);
  std::ranges::copy(taken, std::back_inserter(quality.left_out));
  quality.left_out = merged(std::move(quality.left_out));
  if (4 * tokens_in(quality.left_out) > 3 * scored_) {
    quality.left_out = taken;
    quality.warnings.emplace_back(
        "Most of this text repeats the tokens that the codecs were calibrated on, so these figures "
        "may be too good. Use a more varied text.");
  }
  if (quality.left_out.empty()) return;
  if (tokens_in(quality.left_out) >= scored_ - 1)
    throw InputError(
        "there are too few tokens to calibrate a codec and still measure its error; use more "
        "tokens");
  if (quality.left_out.front().begin == 0) quality.judged_from = quality.left_out.front().end;
  quality.fit_notes.push_back(left_out_note(quality, scored_));
}

Evaluator::Task Evaluator::task_for(const Plan& plan, const Progress& progress) {
  Quality quality{plan, {}, {}};
  Plan usable = plan;
  if (skip_calibrations(usable, [&](const Calibration& saved) {
        return tokens_in(seen_by(saved.texts)) > scored_ / 2;
      }))
    quality.fit_notes = {kSkippedCalibrationNote};
  usable = calibrator_.completed(usable, progress);
  std::ranges::move(calibration_notes(usable), std::back_inserter(quality.fit_notes));
  leave_out_fitted_tokens(usable, quality);
  return {std::move(quality), fitted_plan(usable, model_.files()), CacheAudit(plan)};
}

void Evaluator::run(std::span<Task> tasks, const Progress& progress) {
  std::vector<FittedPlan> plans;
  for (const Task& task : tasks) plans.push_back(task.fitted);
  Predictions exact;
  for (size_t index = 0; index < pieces_.size(); ++index) {
    Piece& piece = pieces_[index];
    const std::vector<Predictions> results = pass_of(piece).compare(
        plans, batching_,
        pieces_.size() == 1 ? progress
                            : progress.within("Running the model", static_cast<int64_t>(index),
                                              std::ssize(pieces_)));
    for (size_t i = 0; i < tasks.size(); ++i) {
      append(tasks[i].quality.predictions, results[i]);
      tasks[i].audit.add(results[i].log, tasks[i].quality.plan, std::ssize(piece.window.ids),
                         layout_.window_starts[index]);
    }
    append(exact, piece.pass->exact());
    if (std::ssize(layout_.ids) > kMostPositionsKept) piece.pass.reset();
  }
  if (baseline_) return;
  Baseline baseline = layout_;
  baseline.perplexity = perplexity_of(exact, layout_.scored);
  baseline.predictions = std::move(exact);
  baseline_ = std::make_shared<const Baseline>(std::move(baseline));
}

double Evaluator::kl_of(Yardstick yardstick, const Progress& progress) {
  if (const auto known = yardsticks_.find(yardstick); known != yardsticks_.end())
    return known->second;
  std::vector<ForwardPass*> passes;
  passes.reserve(pieces_.size());
  for (Piece& piece : pieces_) passes.push_back(&pass_of(piece));
  std::vector<double> kl;
  for (const std::vector<double>& more : model_.kl_of(yardstick, passes, progress))
    std::ranges::copy(more, std::back_inserter(kl));
  return yardsticks_[yardstick] = mean_of(items_in(kl, layout_.scored));
}

Quality Evaluator::summary_of(Task task) const {
  Quality& quality = task.quality;
  const Plan& plan = quality.plan;
  const Predictions& exact = baseline_->predictions;
  task.audit.check(plan);
  quality.baseline = baseline_;
  quality.predictions.log.quantized_values = task.audit.by_slot();
  quality.quantized_values = task.audit.quantized_values();
  quality.summarize_kl();
  quality.bits_per_value = footprint(plan, quality.window).bits_per_value();
  std::ranges::move(task.audit.warnings(plan), std::back_inserter(quality.warnings));

  const std::vector<TokenRange> judged = quality.judged();
  quality.kl_mean = mean_of(items_in(quality.predictions.kl, judged));
  quality.kl_interval = baseline_->interval_of(quality.predictions.kl, judged);
  std::vector<double> agrees(layout_.ids.size());
  for (size_t at = 0; at < agrees.size(); ++at) {
    agrees[at] =
        static_cast<double>(std::isfinite(quality.predictions.kl[at]) &&
                            quality.predictions.choices[at][0].token == exact.choices[at][0].token);
  }
  quality.top1_agreement = mean_of(items_in(agrees, judged));
  quality.perplexity =
      std::isinf(quality.kl_max) ? INFINITY : perplexity_of(quality.predictions, judged);
  quality.baseline_perplexity = perplexity_of(exact, judged);

  const bool is_lossy =
      quality.quantized_values > 0 || std::ranges::any_of(plan.layers, &LayerPlan::rounds_operands);
  if (is_lossy && std::ranges::max(items_in(quality.predictions.kl, layout_.scored)) == 0) {
    throw std::runtime_error(
        fmt::format("{}: {} values were quantized, but no prediction changed at all. This does not "
                    "show that the codec is lossless: on this input, the model's output does not "
                    "depend on what the codec loses",
                    plan.name, quality.quantized_values));
  }
  return std::move(quality);
}

std::vector<SharedQuality> Evaluator::evaluate(std::span<const Plan> plans,
                                               const Progress& progress) {
  const auto known = [&](const Plan& plan) {
    const auto found = std::ranges::find(remembered_, plan, &Quality::plan);
    return found == remembered_.end() ? nullptr : *found;
  };
  std::vector<Task> tasks;
  for (auto plan = plans.begin(); plan != plans.end(); ++plan) {
    if (!known(*plan) && std::find(plans.begin(), plan, *plan) == plan)
      tasks.push_back(task_for(*plan, progress));
  }
  if (!tasks.empty()) run(tasks, progress);
  for (Task& task : tasks)
    remembered_.push_back(std::make_shared<const Quality>(summary_of(std::move(task))));

  std::vector<SharedQuality> results;
  std::ranges::transform(plans, std::back_inserter(results), known);
  while (remembered_.size() > kMostRemembered) remembered_.pop_front();
  return results;
}

}  // namespace kvlens
