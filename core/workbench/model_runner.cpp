#include "core/workbench/model_runner.h"

#include <fmt/format.h>

#include <algorithm>

namespace kvlens {
namespace {

RunInfo run_info(const LanguageModel& model, const Corpus& corpus) {
  const Backend& backend = model.backend();
  return {backend.device(), backend.device_name(), model.files().dtype, corpus.name,
          model.files().tokenizer};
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
  if (!instances_.contains(dtype)) {
    ModelFiles files = prepare({}).model;
    files.dtype = dtype;
    instances_[dtype] = {compute_->load_model(files)};
  }
  return instances_[dtype];
}

ModelRunner::Instance& ModelRunner::instance_for(const PreparedRun& run) {
  Instance& own = instance(request_.dtype);
  last_run_ = run_info(*own.model, run.corpus);
  last_run_.notes = run.notes;
  return own;
}

std::vector<SharedQuality> ModelRunner::evaluate(std::span<const Plan> plans, int64_t window,
                                                 const Progress& progress) {
  const PreparedRun& run = prepare(progress);
  Instance& own = instance_for(run);
  if (window == 0) window = own.model->shape().context;
  if (own.evaluator.key != window) {
    own.evaluator = {};
    own.calibrator = std::make_unique<Calibrator>(
        *own.model, fit_text_for(run.corpus, run.used.end, run.used.end / 2, run.model), window);
    own.evaluator = {window, std::make_unique<Evaluator>(*own.model, *own.calibrator, run.corpus,
                                                         run.used, window)};
  }
  return own.evaluator.worker->evaluate(plans, progress);
}

PlanSensitivity ModelRunner::sensitivity(const Plan& plan, int64_t window,
                                         const Progress& progress) {
  const PreparedRun& run = prepare(progress);
  Instance& own = instance_for(run);
  if (window == 0) window = own.model->shape().context;
  if (own.sensitivity.key != window) {
    own.sensitivity = {
        window, std::make_unique<SensitivityMeter>(
                    *own.model, run.corpus, run.used,
                    fit_text_for(run.corpus, run.used.end, run.used.end / 2, run.model), window)};
  }
  return own.sensitivity.worker->measure(plan, progress);
}

NeedleResult ModelRunner::find_needles(const NeedleRequest& request, const Progress& progress) {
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

  LanguageModel& model = *instance(request_.dtype).model;
  last_run_ = run_info(model, corpus);
  Calibrator calibrator(model, fit_text_for(corpus, end, 0, files), haystack.grid.lengths.back());
  needles_ = kvlens::find_needles(model, calibrator, std::move(haystack), plans_of(request.presets),
                                  needles_ ? &*needles_ : nullptr, progress);
  return *needles_;
}

Replies ModelRunner::generate_replies(const RepliesRequest& request, const Progress& progress) {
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

  LanguageModel& model = *instance(request_.dtype).model;
  last_run_ = run_info(model, corpus);
  // No fit sees a prompt.
  FitText fit_text = fit_text_for(corpus, prompts.corpus_end, 0, files);
  if (fit_text.taken.size() > 0 && fit_text.taken.begin < prompts.corpus_end)
    fit_text = built_in_fit_text(corpus, files);
  Calibrator calibrator(model, std::move(fit_text), context);
  return kvlens::generate_replies(model, calibrator, prompts, corpus.name, most_tokens,
                                  plans_of(request.presets), progress);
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
    const std::optional<TextSplit> split = TextSplit::of(corpus, tokens);
    if (!split) {
      throw InputError(
          "tuning needs at least {} tokens per trial, and a text three times that long; this text "
          "has {} tokens",
          kFewestTrialTokens, available);
    }
    FitText fit_text = fit_text_for(corpus, split->held_out.end, split->trials.size(), files);
    own.tuner = {tokens, std::make_unique<Tuner>(*own.model, corpus, *split, std::move(fit_text)),
                 run_info(*own.model, corpus)};
    own.tuner.run.notes = std::move(notes);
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
  const PreparedRun& run = prepare(progress);
  const Device device = compute_->model_device();
  if (settings.dtype || request_.dtype != DType::float32 ||
      default_tuning_dtype(run.model, device) == DType::float32)
    return work(settings.dtype.value_or(request_.dtype));
  try {
    if (!overflows_in_float16_) return work(DType::float16);
  } catch (const TypeOverflow&) {
    overflows_in_float16_ = true;
    instances_.erase(DType::float16);  // first, as the next one plans by the memory that is free
  }
  work(DType::bfloat16);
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

void ModelRunner::release_tuner() {
  std::erase_if(instances_, [this](const auto& entry) { return entry.first != request_.dtype; });
}

}  // namespace kvlens
