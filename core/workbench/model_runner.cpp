#include "core/workbench/model_runner.h"

#include <fmt/format.h>

#include <algorithm>

namespace kvlens {
namespace {

RunInfo run_info(const LanguageModel& model, const Corpus& corpus) {
  const Backend& backend = model.backend();
  return {backend.device(), backend.device_name(), model.files().dtype, corpus.name,
          model.files().config.quantization.notes};
}

}  // namespace

const PreparedRun& ModelRunner::prepare(const Progress& progress) {
  if (!run_) run_ = prepare_run(request_, ModelOutput::logits, progress);
  return *run_;
}

Corpus ModelRunner::corpus_for(CorpusNeed need, const Progress& progress) {
  const PreparedRun& run = prepare(progress);
  const bool is_enough =
      run.corpus.is_whole && (request_.texts.size() <= 1 || run.corpus.has_chats());
  return is_enough ? run.corpus
                   : read_corpus(request_, run.model, ModelOutput::logits, need, progress);
}

ModelRunner::Instance& ModelRunner::instance(DType dtype) {
  for (auto& [other, own] : instances_) {
    if (other != dtype) own.model->unload();
  }
  if (!instances_.contains(dtype)) {
    ModelFiles files = prepare({}).model;
    files.dtype = dtype;
    instances_[dtype] = {compute_->load_model(files)};
  }
  return instances_[dtype];
}

ModelRunner::Instance& ModelRunner::instance_for(const PreparedRun& run, DType dtype) {
  Instance& own = instance(dtype);
  last_run_ = run_info(*own.model, run.corpus);
  last_run_.notes = run.notes;
  return own;
}

void ModelRunner::in_fast_dtype(std::optional<DType> asked,
                                const std::function<void(DType)>& work) {
  if (asked || !compute_->prefers_16_bits(prepare({}).model))
    return work(asked.value_or(DType::float32));
  try {
    if (!overflows_in_float16_) return work(DType::float16);
  } catch (const TypeOverflow&) {
    overflows_in_float16_ = true;
    instances_.erase(DType::float16);
  }
  work(DType::bfloat16);
}

void ModelRunner::with_evaluator(int64_t window, const Progress& progress,
                                 const std::function<void(Evaluator&)>& work) {
  const PreparedRun& run = prepare(progress);
  if (window == 0) window = run.model.config.shape.context;
  const auto work_in = [&](DType dtype) {
    Instance& own = instance_for(run, dtype);
    if (own.evaluator.key != window) {
      own.evaluator = {};
      own.calibrator = std::make_unique<Calibrator>(
          *own.model, fit_text_for(run.corpus, run.used.end, run.used.end / 2, run.model), window);
      own.evaluator = {
          window, std::make_unique<Evaluator>(*own.model, *own.calibrator, run.corpus, run.used,
                                              window, Batching::apart,
                                              request_.dtype ? OnNoise::warn : OnNoise::refuse)};
    }
    work(*own.evaluator.worker);
  };
  try {
    in_fast_dtype(request_.dtype, work_in);
  } catch (const TooNoisy& noisy) {
    const DType tried = last_run_.dtype;
    work_in(DType::float32);
    last_run_.notes.push_back(fmt::format(
        "The model ran in float32. In {}, its own rounding causes a KL of {:.1e}, which is over a "
        "tenth of a preset's.",
        name_of(tried), noisy.noise_kl));
  }
}

std::vector<SharedQuality> ModelRunner::evaluate(std::span<const Plan> plans, int64_t window,
                                                 const Progress& progress) {
  std::vector<SharedQuality> qualities;
  with_evaluator(window, progress,
                 [&](Evaluator& evaluator) { qualities = evaluator.evaluate(plans, progress); });
  return qualities;
}

QualityPart ModelRunner::evaluate(std::span<const Plan> plans, int64_t window, Shard shard,
                                  const Progress& progress) {
  QualityPart part;
  with_evaluator(window, progress,
                 [&](Evaluator& evaluator) { part = evaluator.run(plans, shard, progress); });
  return part;
}

std::unique_ptr<SensitivityMeter> ModelRunner::meter_for(int64_t window, Shard shard,
                                                         const Progress& progress) {
  const PreparedRun& run = prepare(progress);
  LanguageModel& model = *instance_for(run, request_.dtype_or_default()).model;
  return std::make_unique<SensitivityMeter>(
      model, run.corpus, run.used,
      fit_text_for(run.corpus, run.used.end, run.used.end / 2, run.model),
      window > 0 ? window : model.shape().context, shard);
}

PlanSensitivity ModelRunner::sensitivity(const Plan& plan, int64_t window,
                                         const Progress& progress) {
  auto& kept = instance_for(prepare(progress), request_.dtype_or_default()).sensitivity;
  if (!kept.worker || kept.key != window) kept = {window, meter_for(window, {}, progress)};
  return sensitivities_of(kept.worker->run({&plan, 1}, progress)).front();
}

SensitivityPart ModelRunner::sensitivity(std::span<const Plan> plans, int64_t window, Shard shard,
                                         const Progress& progress) {
  return meter_for(window, shard, progress)->run(plans, progress);
}

NeedleResult ModelRunner::find_needles(const NeedleRequest& request, const Progress& progress) {
  std::vector<NeedleScore> known;
  if (needles_.worker && needles_.key.grid == request.grid &&
      needles_.key.longest == request.longest)
    known = needles_.worker->scores;
  const auto score_of = [&](const Plan& plan) {
    return std::ranges::find(known, plan, &NeedleScore::plan);
  };
  const std::vector<Plan> plans =
      with_baseline(plans_of(request.presets), prepare(progress).model.config.shape);
  std::vector<Plan> unknown = plans;
  std::erase_if(unknown, [&](const Plan& plan) { return score_of(plan) != known.end(); });

  NeedleResult result = needles_of(run_needles(request, unknown, {}, progress));
  std::ranges::move(std::exchange(result.scores, {}), std::back_inserter(known));
  for (const Plan& plan : plans) result.scores.push_back(*score_of(plan));
  needles_ = {request, std::make_unique<NeedleResult>(result)};
  return result;
}

NeedlePart ModelRunner::find_needles(const NeedleRequest& request, Shard shard,
                                     const Progress& progress) {
  const ModelShape& shape = prepare(progress).model.config.shape;
  return run_needles(request, with_baseline(plans_of(request.presets), shape), shard, progress);
}

NeedlePart ModelRunner::run_needles(const NeedleRequest& request, std::span<const Plan> plans,
                                    Shard shard, const Progress& progress) {
  const ModelFiles& files = prepare(progress).model;
  NeedleGrid grid = request.grid;
  if (grid.lengths.empty()) {
    grid.lengths = doubling_lengths(request.longest.value_or(
        default_needle_length(files.config.shape, compute_->model_device())));
  }
  files.required_tokenizer("the needle test");
  // Each prompt starts elsewhere in the text, so there is some more than the longest needs.
  const int64_t wanted =
      std::min(std::ranges::max(grid.lengths), files.config.shape.context) + kDefaultTokens;
  Corpus corpus = corpus_for({.tokens = wanted + kSpareTokens}, progress);
  // A haystack is one plain text.
  if (corpus.has_chats()) corpus = files.tokenized(anthology_text(), kAnthologyName);
  const CorpusDocument& longest = *std::ranges::max_element(
      corpus.documents, {}, [](const CorpusDocument& one) { return one.tokens.size(); });
  const int64_t end = corpus.is_built_in
                          ? longest.tokens.end
                          : std::min(longest.tokens.end, longest.tokens.begin + wanted);
  const auto ids =
      std::span(corpus.ids).first(end).subspan(longest.tokens.begin + longest.bos_prefix);
  Haystack haystack = make_haystack(grid, {longest.name, ids}, files);

  LanguageModel& model = *instance(request_.dtype_or_default()).model;
  last_run_ = run_info(model, corpus);
  Calibrator calibrator(model, fit_text_for(corpus, end, 0, files), haystack.grid.lengths.back());
  return kvlens::run_needles(model, calibrator, std::move(haystack), plans, shard, progress);
}

Replies ModelRunner::generate_replies(const RepliesRequest& request, const Progress& progress) {
  return replies_of(generate_replies(request, {}, progress));
}

RepliesPart ModelRunner::generate_replies(const RepliesRequest& request, Shard shard,
                                          const Progress& progress) {
  const ModelFiles& files = prepare(progress).model;
  const ModelShape& shape = files.config.shape;
  const int64_t context =
      request.context > 0 ? std::min(request.context, shape.context) : shape.context;
  // By default, a reply takes at most half of a short context.
  const int64_t most_tokens =
      request.most_tokens.value_or(std::min<int64_t>(kDefaultReplyTokens, context / 2));
  if (most_tokens < 1 || most_tokens >= context)
    throw InputError("replies of {} tokens leave no room for a prompt in a context of {}",
                     most_tokens, context);
  const int count = request.prompts.value_or(default_prompt_count(compute_->model_device()));
  const Corpus corpus = corpus_for(need_for_prompts(count), progress);
  const Prompts prompts = prompts_of(corpus, count, context - most_tokens, files);

  LanguageModel& model = *instance(request_.dtype_or_default()).model;
  last_run_ = run_info(model, corpus);
  // No fit sees a prompt.
  FitText fit_text = fit_text_for(corpus, prompts.corpus_end, 0, files);
  if (fit_text.taken.size() > 0 && fit_text.taken.begin < prompts.corpus_end)
    fit_text = built_in_fit_text(corpus, files);
  Calibrator calibrator(model, std::move(fit_text), context);
  return run_replies(model, calibrator, prompts, corpus.name, most_tokens,
                     with_baseline(plans_of(request.presets), shape), shard, progress);
}

Tuner& ModelRunner::tuner(DType dtype, int64_t tokens, const Progress& progress) {
  Instance& own = instance(dtype);
  if (own.tuner.key != tokens) {
    const ModelFiles& files = own.model->files();
    const int64_t scored = TextSplit::most_tokens(tokens) + kSpareTokens;
    Corpus corpus = corpus_for({scored, scored, TextSplit::kParts + 1}, progress);
    std::vector<std::string> notes;
    const int64_t available = corpus.scored_count(corpus.all());
    if (!TextSplit::of(corpus, std::max<int64_t>(tokens, kFewestTrialTokens)) &&
        !request_.token_ids_file) {
      notes.push_back(
          corpus.has_chats()
              ? fmt::format("Tuning needs three chats with {} tokens of replies each, but {} has "
                            "fewer, so it ran on {}.",
                            kFewestTrialTokens, corpus.name, kAnthologyName)
              : fmt::format("Tuning needs {} tokens, but {} has only {}, so it ran on {}.",
                            3 * kFewestTrialTokens, corpus.name, available, kAnthologyName));
      corpus = files.tokenized(anthology_text(), kAnthologyName);
    }
    std::optional<TextSplit> split = TextSplit::of(corpus, tokens);
    if (!split) {
      throw InputError(
          "tuning needs at least {} tokens per trial, and a text three times that long; this text "
          "has {} tokens",
          kFewestTrialTokens, available);
    }
    FitText fit_text = fit_text_beside(*split, corpus, tokens, files);
    own.tuner = {tokens, std::make_unique<Tuner>(*own.model, corpus, *split, std::move(fit_text)),
                 run_info(*own.model, corpus)};
    std::ranges::move(notes, std::back_inserter(own.tuner.run.notes));
  }
  note_search(own.tuner.run);
  return *own.tuner.worker;
}

void ModelRunner::note_search(const RunInfo& run) {
  last_run_ = run;
  if (overflows_in_float16_ && run.dtype == DType::bfloat16)
    last_run_.notes.emplace_back("The model overflows in float16, so it was tuned in bfloat16.");
}

void ModelRunner::search(const TrialSettings& settings, const Progress& progress,
                         const std::function<void(DType)>& work) {
  prepare(progress);
  in_fast_dtype(settings.dtype ? settings.dtype : request_.dtype, work);
}

void ModelRunner::with_tuner(const TrialSettings& settings, const Progress& progress,
                             const std::function<void(Tuner&)>& work) {
  search(settings, progress, [&](DType dtype) {
    work(tuner(dtype, settings.tokens.value_or(kDefaultTokens), progress));
  });
}

Advice ModelRunner::advise(const AdviceRequest& request, const Advisor::Publish& publish,
                           const Progress& progress) {
  Advice advice;
  search(request.trials, progress, [&](DType dtype) {
    Instance& own = instance(dtype);
    const Advisor::Lengths lengths{
        std::min(request.trials.tokens.value_or(kDefaultTokens),
                 most_advice_trial_tokens(compute_->model_device())),
        request.tokens.value_or(default_advice_tokens(compute_->model_device())),
        request.question.deployment().context};
    if (own.advisor.key != lengths) {
      const Corpus corpus = corpus_for(lengths.need(), progress);
      own.advisor = {lengths, std::make_unique<Advisor>(*own.model, corpus, lengths),
                     run_info(*own.model, corpus)};
    }
    note_search(own.advisor.run);
    advice = own.advisor.worker->advise(request.question, publish, progress);
  });
  std::ranges::copy(last_run_.notes, std::back_inserter(advice.notes));
  return advice;
}

void ModelRunner::unload() {
  for (auto& [dtype, own] : instances_) own.model->unload();
}

void ModelRunner::release_tuner() {
  std::erase_if(instances_,
                [this](const auto& entry) { return entry.first != request_.dtype_or_default(); });
}

}  // namespace kvlens
