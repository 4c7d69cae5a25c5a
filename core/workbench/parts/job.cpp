#include "core/workbench/parts/job.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/plan/fit/text_overlap.h"
#include "core/workbench/deploying.h"
#include "core/workbench/model_runner.h"
#include "core/workbench/workbench.h"

namespace kvlens {
namespace {

std::string ids_digest(const Corpus& corpus) {
  uint64_t digest = kFnvOffsetBasis;
  for (const int64_t id : corpus.ids) digest = fnv1a(digest, id);
  for (const CorpusDocument& document : corpus.documents)
    digest = fnv1a(digest, document.tokens.end);
  return fmt::format("{:016x}", digest);
}

Job job_of(JobKind kind, const ModelRequest& request, const PreparedRun& run) {
  const Capture outline{run.model.config.shape, {}, run.used.size(), {}, run.model.config_text};
  return {.kind = kind,
          .study = {std::make_shared<const Capture>(outline), origin_of(request, run)},
          .token_ids_digest = request.token_ids_file ? ids_digest(run.corpus) : ""};
}

/// A job's files hold no secrets, so a text is compared without them.
bool is_same_text(const TextFile& a, const TextFile& b) {
  return a.name == b.name &&
         (a.content == b.content || without_secrets(a.content) == without_secrets(b.content));
}

bool are_same_texts(std::span<const TextFile> a, std::span<const TextFile> b) {
  return std::ranges::equal(a, b, is_same_text);
}

std::string instead_of(const char* what, const std::string& own, const std::string& expected) {
  return own == expected ? fmt::format("{} of the same name ({})", what, own)
                         : fmt::format("{} ({}, not {})", what, own, expected);
}

std::optional<std::string> input_difference(const Job& job, const Job& other) {
  const Origin& a = job.origin();
  const Origin& b = other.origin();
  if (a.weights != b.weights || job.study.capture->config != other.study.capture->config)
    return instead_of("another model", other.shape().name, job.shape().name);
  if (!are_same_texts(a.request.texts, b.request.texts) ||
      job.token_ids_digest != other.token_ids_digest)
    return instead_of("another corpus", b.text_name, a.text_name);
  return std::nullopt;
}

std::string preset_names(const Job& job) {
  std::vector<std::string> names;
  names.reserve(job.study.presets.size());
  for (const WrittenPreset& written : job.study.presets) names.push_back(written.preset.name);
  return joined(names, " and ");
}

/// A study keeps the heads' shares of the KL beside their errors, which need a capture.
void add_errors(const std::shared_ptr<Compute>& compute, Job& job, const Progress& progress) {
  ModelRequest request = job.origin().request;
  request.tokens = std::min(kDefaultTokens, job.shape().context);
  const Workbench::Shared workbench =
      Workbench::open_model(compute, request, ModelOutput::cache, progress);
  for (const auto& [preset, plan] : job.presets())
    job.study.results.add(preset, *workbench->run(ErrorRequest{{}, plan}, progress));
}

PartWork work_of(ModelRunner& runner, const Job& job, Shard shard, const Progress& progress) {
  const std::vector<ResolvedPreset> presets = job.presets();
  const int64_t window = quality_window(job.study.deployed(), job.shape());
  if (job.kind == JobKind::evaluate)
    return runner.evaluate(plans_of(presets), window, shard, progress);
  if (job.kind == JobKind::sensitivity)
    return runner.sensitivity(plans_of(presets), window, shard, progress);
  if (job.kind == JobKind::needle)
    return runner.find_needles({{}, presets, job.grid, job.origin().request.tokens}, shard,
                               progress);
  return runner.generate_replies({{}, presets, window, job.prompts, job.reply_tokens}, shard,
                                 progress);
}

}  // namespace

std::vector<ResolvedPreset> Job::presets() const {
  const Deployment deployment = study.deployed();
  std::vector<ResolvedPreset> all;
  all.reserve(study.presets.size());
  for (const WrittenPreset& written : study.presets)
    all.push_back(resolved(written.preset, shape(), deployment));
  return all;
}

Job job_for(JobKind kind, const ModelRequest& request, const Progress& progress) {
  check_has_weights(request.model);
  const ModelOutput reach = kind == JobKind::calibrate ? ModelOutput::cache : ModelOutput::logits;
  return job_of(kind, request, prepare_run(request, reach, progress));
}

std::optional<std::string> difference_from(const Job& job, const Job& other) {
  if (job.kind != other.kind)
    return instead_of("another command", std::string(name_of(other.kind)),
                      std::string(name_of(job.kind)));
  if (auto difference = input_difference(job, other)) return difference;
  if (!std::ranges::equal(job.calibration_files, other.calibration_files, are_same_texts))
    return "other texts to calibrate on";
  if (!std::ranges::equal(job.study.presets, other.study.presets, {}, &WrittenPreset::yaml,
                          &WrittenPreset::yaml))
    return instead_of("other presets", preset_names(other), preset_names(job));
  if (job.study.deployment != other.study.deployment) return "another deployment";
  const auto options = [](const Job& one) {
    const ModelRequest& request = one.origin().request;
    return std::tie(request.tokens, request.dtype, request.scores_prompts, one.grid, one.prompts,
                    one.reply_tokens);
  };
  if (options(job) != options(other)) return "other options, such as its tokens or its dtype";
  if (job.parts != other.parts)
    return instead_of("another number of parts", std::to_string(other.parts),
                      std::to_string(job.parts));
  return std::nullopt;
}

JobPart run_part(const std::shared_ptr<Compute>& compute, const Job& job, int index,
                 const Progress& progress) {
  const MappedFileWatch watch;
  const ModelRequest& request = job.origin().request;
  const auto check_inputs = [&](const Job& now) {
    if (const auto difference = input_difference(job, now))
      throw InputError("the job's files have changed since it was made; they hold {}", *difference);
  };
  const Shard shard{index, job.parts};
  JobPart part{job, index};
  if (job.kind == JobKind::calibrate) {
    check_inputs(job_for(job.kind, request, progress));
    part.work = capture_for_calibration(*compute, request, job.calibration_files, shard, progress);
    part.run = {compute->model_device(), compute->backend()->device_name(),
                request.dtype_or_default(), job.origin().text_name};
  } else {
    ModelRunner runner(compute, request);
    check_inputs(job_of(job.kind, request, runner.prepare(progress)));
    part.work = work_of(runner, job, shard, progress);
    part.run = runner.last_run();
  }
  if (job.kind == JobKind::sensitivity && index == 0) add_errors(compute, part.job, progress);
  watch.check();
  return part;
}

}  // namespace kvlens
