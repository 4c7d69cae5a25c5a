#include "core/workbench/model_runner.h"

namespace kvlens {

ModelRunner::ModelRunner(std::shared_ptr<Compute> compute, ModelRequest request)
    : compute_(std::move(compute)), request_(std::move(request)) {
  // Codecs are calibrated on the sample, so a longer text that shares nothing with it judges them.
  if (request_.text_name != kSampleName || request_.text != sample_text()) return;
  request_.text = anthology_text();
  request_.text_name = kAnthologyName;
}

const PreparedRun& ModelRunner::prepare(const Progress& progress) {
  if (!run_) run_ = prepare_run(request_, ModelOutput::logits, progress);
  return *run_;
}

ModelRunner::Instance& ModelRunner::instance(DType dtype, const Passage& text) {
  if (!instances_.contains(dtype)) {
    ModelFiles files = run_->model;
    files.dtype = dtype;
    std::unique_ptr<LanguageModel> model = compute_->load_model(files);
    auto calibrator = std::make_unique<Calibrator>(*model, run_->passage, run_->tokens / 2);
    instances_[dtype] = {std::move(model), std::move(calibrator)};
  }
  Instance& found = instances_[dtype];
  const Backend& backend = found.model->backend();
  last_run_ = {backend.device(), backend.device_name(), dtype, text.name, run_->model.tokenizer};
  return found;
}

std::vector<SharedQuality> ModelRunner::evaluate(std::span<const Plan> plans, int64_t window,
                                                 const Progress& progress) {
  const PreparedRun& run = prepare(progress);
  Instance& own = instance(request_.dtype, run.passage);
  last_run_.notes = run.notes;
  if (window == 0) window = own.model->shape().context;
  if (own.evaluator.first != window) {
    own.evaluator = {window, std::make_unique<Evaluator>(*own.model, *own.calibrator, run.passage,
                                                         TokenRange{0, run.tokens}, window)};
  }
  return own.evaluator.second->evaluate(plans, progress);
}

NeedleResult ModelRunner::find_needles(const NeedleRequest& request, const Progress& progress) {
  const PreparedRun& run = prepare(progress);
  NeedleGrid grid = request.grid;
  if (grid.lengths.empty()) {
    grid.lengths = doubling_lengths(request.longest.value_or(
        default_needle_length(run.model.config.shape, compute_->model_device())));
  }
  Haystack haystack = make_haystack(grid, run.passage, run.model);
  Instance& own = instance(request_.dtype, run.passage);
  needles_ =
      kvlens::find_needles(*own.model, *own.calibrator, std::move(haystack),
                           plans_of(request.presets), needles_ ? &*needles_ : nullptr, progress);
  return *needles_;
}

Tuner& ModelRunner::tuner(DType dtype, int64_t tokens) {
  const bool borrows_text =
      run_->passage.size() < 3 * kFewestTrialTokens && !request_.token_ids_file;
  const Passage borrowed =
      borrows_text ? run_->model.tokenized(anthology_text(), kAnthologyName) : Passage();
  const Passage& text = borrows_text ? borrowed : run_->passage;
  Instance& own = instance(dtype, text);
  if (borrows_text) {
    last_run_.notes.push_back(
        fmt::format("Tuning needs {} tokens, but {} has only {}, so it ran on {}.",
                    3 * kFewestTrialTokens, run_->passage.name, run_->passage.size(), text.name));
  }
  if (own.tuner.first != tokens)
    own.tuner = {tokens, std::make_unique<Tuner>(*own.model, text, tokens)};
  return *own.tuner.second;
}

void ModelRunner::with_tuner(const TrialSettings& settings, const Progress& progress,
                             const std::function<void(Tuner&)>& work) {
  const PreparedRun& run = prepare(progress);
  const Device device = compute_->model_device();
  const int64_t tokens = settings.tokens.value_or(default_tuning_tokens(device));
  if (settings.dtype || request_.dtype != DType::float32 ||
      default_tuning_dtype(run.model, device) == DType::float32)
    return work(tuner(settings.dtype.value_or(request_.dtype), tokens));
  try {
    if (!overflows_in_float16_) return work(tuner(DType::float16, tokens));
  } catch (const TypeOverflow&) {
    overflows_in_float16_ = true;
    instances_.erase(DType::float16);  // first, as the next one plans by the memory that is free
  }
  Tuner& wider = tuner(DType::bfloat16, tokens);
  last_run_.notes.emplace_back("The model overflows in float16, so it was tuned in bfloat16.");
  work(wider);
}

void ModelRunner::release_tuner() {
  std::erase_if(instances_, [this](const auto& entry) { return entry.first != request_.dtype; });
}

}  // namespace kvlens
