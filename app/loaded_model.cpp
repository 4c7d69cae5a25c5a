#include "app/loaded_model.h"

#include "app/compute.h"
#include "core/model/weights/weight_files.h"

namespace kvlens {
namespace {

constexpr int64_t kShortestLongPassage = 192;

}  // namespace

Origin origin_of(ModelRequest request, const PreparedRun& run) {
  // A study may be opened from another folder.
  if (std::error_code ignored; std::filesystem::exists(request.model, ignored))
    request.model = std::filesystem::absolute(request.model).lexically_normal();
  if (request.token_ids_file) {
    request.text.clear();
    request.text_name = run.passage.name;
  }
  return {std::move(request), weights_digest(run.model.folder)};
}

LoadedModel::LoadedModel(ModelRequest request, Device device)
    : request_(std::move(request)), device_(device) {
  if (request_.text != sample_text()) return;
  request_.text = anthology_text();
  request_.text_name = kAnthologyName;
}

void LoadedModel::open(const Progress& progress) {
  if (calibrator_) return;
  run_ = prepare_run(request_, Reach::logits, progress);
  model_ = make_language_model(run_.model, make_backend(device_));
  calibrator_ = std::make_unique<Calibrator>(*model_, run_.passage, run_.tokens / 2);
}

Passage LoadedModel::long_passage() const {
  return run_.passage.size() >= kShortestLongPassage
             ? run_.passage
             : run_.model.tokenized(anthology_text(), kAnthologyName);
}

Evaluator& LoadedModel::evaluator(const Progress& progress) {
  open(progress);
  if (!evaluator_)
    evaluator_ = std::make_unique<Evaluator>(*model_, *calibrator_, run_.passage,
                                             TokenRange{0, run_.tokens}, model_->shape().context);
  return *evaluator_;
}

Tuner& LoadedModel::tuner(int64_t tokens, const Progress& progress) {
  open(progress);
  if (tokens != trial_tokens_) tuner_ = std::make_unique<Tuner>(*model_, long_passage(), tokens);
  trial_tokens_ = tokens;
  return *tuner_;
}

NeedleResult LoadedModel::find_needles(int64_t longest, std::span<const Plan> plans,
                                       const NeedleResult* earlier, const Progress& progress) {
  open(progress);
  return kvlens::find_needles(
      *model_, *calibrator_, make_haystack({doubling_lengths(longest)}, long_passage(), run_.model),
      plans, earlier, progress);
}

}  // namespace kvlens
