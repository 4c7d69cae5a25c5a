#include "core/measure/quality/evaluator.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/model/tokenizer/tokenizer.h"

namespace kvlens {
namespace {

constexpr size_t kMostRemembered = 64;
/// The exact hidden states of a longer text are computed again for each call.
constexpr int64_t kMostPositionsKept = 16384;
/// The scored tokens that the noise of a 16-bit dtype is measured on.
constexpr int64_t kNoiseTokens = 1024;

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

/// Up to its `count`th scored position.
Window start_of(Window window, int64_t count) {
  int64_t end = 0;
  for (const TokenRange range : window.scored) {
    if (count <= 0) break;
    end = std::min(range.end, range.begin + count);
    count -= range.size();
  }
  window.ids.resize(end);
  window.scored = common_to(window.scored, {{0, end}});
  window.prefills = common_to(window.prefills, {{0, end}});
  return window;
}

}  // namespace

Evaluator::Evaluator(LanguageModel& model, Calibrator& calibrator, const Corpus& corpus,
                     TokenRange part, int64_t window, Batching batching, OnNoise on_noise)
    : model_(model),
      calibrator_(calibrator),
      batching_(batching),
      on_noise_(model.files().dtype == DType::float32 ? OnNoise::ignore : on_noise),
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

FittedPlan Evaluator::fitted_for(Quality& quality, const Progress& progress) {
  Plan usable = quality.plan;
  if (skip_calibrations(usable, [&](const Calibration& saved) {
        return tokens_in(seen_by(saved.texts)) > scored_ / 2;
      }))
    quality.fit_notes = {kSkippedCalibrationNote};
  usable = calibrator_.completed(usable, progress);
  std::ranges::move(calibration_notes(usable), std::back_inserter(quality.fit_notes));
  leave_out_fitted_tokens(usable, quality);
  return fitted_plan(usable, model_.files());
}

std::vector<Evaluator::Piece> Evaluator::first_scored(int64_t count) const {
  std::vector<Piece> start;
  for (size_t i = 0; i < pieces_.size() && count > 0; ++i) {
    start.push_back({{}, start_of(pieces_[i].window, count)});
    count -= tokens_in(start.back().window.scored);
  }
  return start;
}

std::vector<FittedPlan> Evaluator::noise_trials(const std::vector<FittedPlan>& plans) const {
  std::vector<FittedPlan> trials;
  if (on_noise_ == OnNoise::refuse) trials = plans;
  if (on_noise_ != OnNoise::ignore && !baseline_)
    trials.emplace_back(model_.shape().layers.size()).front().is_null_trial = true;
  return trials;
}

void Evaluator::check_noise(std::vector<double> trial_kls) {
  if (!baseline_) {
    layout_.noise_kl = trial_kls.back();
    trial_kls.pop_back();
  }
  for (const double kl : trial_kls) refuse_if_noisy(kl);
}

void Evaluator::refuse_if_noisy(double kl) const {
  if (on_noise_ == OnNoise::refuse && is_noisy(kl, layout_.noise_kl))
    throw TooNoisy(layout_.noise_kl);
}

QualityPart Evaluator::run(std::span<const Plan> plans, Shard shard, const Progress& progress) {
  QualityPart part;
  std::vector<FittedPlan> fitted;
  for (const Plan& plan : plans)
    fitted.push_back(fitted_for(part.qualities.emplace_back(Quality{plan, {}, {}}), progress));

  // The noise is measured first, but in the same call, so that streamed weights are read once.
  const std::vector<FittedPlan> trials = noise_trials(fitted);
  std::vector<Piece> start = first_scored(trials.empty() ? 0 : kNoiseTokens);
  std::vector<int64_t> lengths(pieces_.size());
  std::ranges::transform(pieces_, lengths.begin(),
                         [](const Piece& piece) { return std::ssize(piece.window.ids); });
  const std::vector<int64_t> own = shard.items(lengths);
  std::vector<Comparison> all;
  all.reserve(start.size() + own.size());
  for (Piece& piece : start) all.push_back({&pass_of(piece), trials});
  for (const int64_t window : own) all.push_back({&pass_of(pieces_[window]), fitted});

  std::vector<double> trial_kls(trials.size());
  const auto take = [&](size_t i, std::vector<Predictions> results) {
    if (i < start.size()) {
      for (size_t trial = 0; trial < trials.size(); ++trial) {
        for (const double kl : items_in(results[trial].kl, start[i].window.scored))
          trial_kls[trial] += kl / static_cast<double>(std::min(scored_, kNoiseTokens));
      }
      if (i + 1 == start.size()) check_noise(trial_kls);
      return;
    }
    const int64_t window = own[i - start.size()];
    results.push_back(all[i].pass->exact());
    part.windows[window] = std::move(results);
    if (std::ssize(layout_.ids) > kMostPositionsKept) pieces_[window].pass.reset();
  };
  model_.compare(all, batching_, take, progress);
  part.layout = layout_;
  return part;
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

std::vector<SharedQuality> Evaluator::evaluate(std::span<const Plan> plans,
                                               const Progress& progress) {
  const auto known = [&](const Plan& plan) {
    const auto found = std::ranges::find(remembered_, plan, &Quality::plan);
    return found == remembered_.end() ? nullptr : *found;
  };
  std::vector<Plan> unknown;
  for (const Plan& plan : plans) {
    if (!known(plan) && std::ranges::count(unknown, plan) == 0) unknown.push_back(plan);
  }
  if (!unknown.empty()) {
    const QualityPart whole = run(unknown, {}, progress);
    if (!baseline_) baseline_ = baseline_of(whole);
    for (const SharedQuality& quality : qualities_of(whole, baseline_)) {
      refuse_if_noisy(quality->kl_mean);
      remembered_.push_back(quality);
    }
  }

  std::vector<SharedQuality> results;
  std::ranges::transform(plans, std::back_inserter(results), known);
  while (remembered_.size() > kMostRemembered) remembered_.pop_front();
  return results;
}

}  // namespace kvlens
