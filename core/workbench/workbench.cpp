// Opening a workbench, and saving what it holds.

#include "core/workbench/workbench.h"

#include <algorithm>

#include "core/deploy/engines/registry.h"
#include "core/model/capture/capture_file.h"
#include "core/model/weights/model_names.h"
#include "core/workbench/deploying.h"
#include "core/workbench/model_runner.h"
#include "core/workbench/study/study_file.h"

namespace kvlens {
namespace {

/// Of a model as it was asked for, perhaps on another machine. It does not use the network.
ModelAddress address_of(const std::string& model) {
  try {
    return ModelSource(model, {}, ModelSource::Network::off).address();
  } catch (const std::runtime_error&) {
    if (model.starts_with('/')) return {.path = model};
    const std::optional<HubName> name = parse_hub_name(model);
    if (!name) return {.ollama = model};
    return {.hub = name->repository + (name->tag.empty() ? "" : ":" + name->tag)};
  }
}

/// A capture has only its model's name, which for a local one is the last part of its path. So the
/// name counts if its form shows what it is, or if that model is here.
ModelAddress address_of(const ModelShape& shape) {
  const std::optional<HubName> hub = parse_hub_name(shape.name);
  ModelAddress address = address_of(shape.name);
  if (!address.path.empty() || (hub && hub->repository.find('/') != std::string::npos))
    return address;
  if (!hub)
    return !shape.gguf.empty() && shape.name.find(':') != std::string::npos ? address
                                                                            : ModelAddress();
  std::error_code ignored;
  const bool is_cached =
      !hub_cache().empty() &&
      std::filesystem::exists(HubRepository(hub->repository, {}).snapshot(), ignored);
  return is_cached ? address : ModelAddress();
}

Study shape_alone(ModelShape shape) {
  Capture bare;
  bare.shape = std::move(shape);
  return {std::make_shared<const Capture>(std::move(bare))};
}

}  // namespace

void check_has_weights(const std::string& model) {
  if (!is_capture_file(model)) return;
  throw InputError(
      "{}: this is a capture, which holds no weights; give the model's folder, GGUF or Hub name",
      model);
}

Workbench::Workbench(std::shared_ptr<Compute> compute, const std::function<Study()>& read)
    : compute_(std::move(compute)) {
  checking_files([&] { opened_ = read(); });
  model_name_ = opened_.origin ? opened_.origin->request.model : shape().name;
  address_ = opened_.origin ? address_of(model_name_) : address_of(shape());
  latest_tuning_ = finished_tuning_ = opened_.results.tuning;
}

Workbench::~Workbench() = default;

Workbench::Shared Workbench::open_model(std::shared_ptr<Compute> compute,
                                        const ModelRequest& request, ModelOutput reach,
                                        const Progress& progress) {
  check_has_weights(request.model);
  compute->backend();  // so that a device which cannot be had fails before any download
  auto runner = std::make_unique<ModelRunner>(compute, request);
  std::vector<std::string> notes;
  auto workbench = std::make_shared<Workbench>(compute, [&]() -> Study {
    if (reach == ModelOutput::logits)
      return shape_alone(runner->prepare(progress).model.config.shape);
    const PreparedRun run = prepare_run(request, reach, progress);
    notes = run.notes;
    Study study{nullptr, origin_of(request, run)};
    compute->lock().run(DeviceUse::shared, progress, [&](const Progress& own) {
      study.capture = std::make_shared<const Capture>(compute->capture(run, own));
    });
    return study;
  });
  workbench->model_name_ = request.model;
  workbench->address_ = address_of(request.model);
  workbench->notes_ = std::move(notes);
  workbench->runner_ = std::move(runner);
  return workbench;
}

Workbench::Shared Workbench::open_file(std::shared_ptr<Compute> compute,
                                       const std::filesystem::path& path,
                                       const Progress& progress) {
  if (is_gguf_model(path))
    throw InputError(
        "{}: this is a GGUF model, not a capture or a study; `kvlens-cli capture` and `kvlens-cli "
        "study` make those from it",
        path.string());
  auto workbench =
      std::make_shared<Workbench>(std::move(compute), [&] { return read_study(path, progress); });
  workbench->inputs_ = {path};
  return workbench;
}

Workbench::Shared Workbench::open_shape(std::shared_ptr<Compute> compute, const std::string& model,
                                        const Progress& progress) {
  if (is_capture_file(model)) return open_file(std::move(compute), model, progress);
  auto workbench = std::make_shared<Workbench>(
      std::move(compute), [&] { return shape_alone(load_model_shape(model, progress)); });
  workbench->model_name_ = model;
  workbench->address_ = address_of(model);
  workbench->inputs_ = {model};
  return workbench;
}

bool Workbench::continue_from(const Workbench& earlier) {
  const std::optional<Origin>& before = earlier.opened_.origin;
  const std::optional<Origin>& now = opened_.origin;
  if (!has_weights() || !before || !now || before->weights != now->weights ||
      before->request.texts != now->request.texts ||
      before->request.scores_prompts != now->request.scores_prompts ||
      before->request.dtype_or_default() != now->request.dtype_or_default() ||
      earlier.capture().token_ids != capture().token_ids ||
      earlier.shape().layers != shape().layers)
    return false;
  opened_.results = earlier.study({}, {}).results;
  latest_tuning_ = finished_tuning_ = opened_.results.tuning;
  meter_ = earlier.meter();
  revision_ = earlier.revision();
  return true;
}

void Workbench::forget_saved_results() {
  opened_.results = {};
  latest_tuning_ = finished_tuning_ = nullptr;
}

bool Workbench::has_queries() const {
  const auto& errors = opened_.results.errors;
  if (!has_tensors()) return !errors.empty() && errors.front().second.mean(Metric::output_nmse);
  return std::ranges::any_of(capture().layers, [](const CapturedLayer& layer) {
    return static_cast<bool>(layer.queries);
  });
}

bool Workbench::has_output_kl() const {
  return has_weights() || std::ranges::any_of(opened_.results.errors, [](const auto& saved) {
           return saved.second.has_kl();
         });
}

void Workbench::checking_files(const std::function<void()>& work) {
  std::exception_ptr failure;
  try {
    work();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  try {
    watch_.check();  // first, as a changed file explains whatever else went wrong
  } catch (const InputError&) {
    const std::scoped_lock lock(mutex_);
    analyzer_.reset();  // it may remember what it measured on zeros
    throw;
  }
  if (failure) std::rethrow_exception(failure);
}

void Workbench::guarded(DeviceUse use, const Progress& progress, const DeviceLock::Work& work) {
  if (use == DeviceUse::none) return work(progress);  // it reads no tensors
  checking_files([&] { compute_->lock().run(use, progress, work); });
}

std::string Workbench::served_name(const Engine& engine) const {
  if (&engine == &kOllama && !address_.ollama.empty()) return address_.ollama;
  if (address_.hub.empty()) return address_.path;
  return &engine == &kOllama && !shape().gguf.empty() ? "hf.co/" + address_.hub : address_.hub;
}

Study Workbench::study(std::vector<WrittenPreset> presets,
                       const DeploymentChoice& deployment) const {
  Study study{opened_.capture, opened_.origin, std::move(presets)};
  study.deployment = deployment;
  study.engine = &usual_engine(shape());
  study.selection = first_selection(capture());
  Results& results = study.results = opened_.results;
  const Deployment deployed = study.deployed();
  for (const Preset& preset : study.compared()) {
    const Plan plan = resolve_served(preset, shape(), deployed);
    Answer<ErrorRequest> errors = find(ErrorRequest{{}, plan, quality_window(deployed, shape())});
    if (!errors) errors = find(ErrorRequest{{}, plan});
    if (errors) results.add(preset, *errors);
  }
  for (const auto& qualities : store_.all<QualityRequest>()) {
    for (const MeasuredPlan& one : qualities->by_preset) {
      if (one.quality) results.add(one.preset, one.quality);
    }
  }
  results.needles = latest_needles();
  results.replies = latest_replies();
  results.advice = latest_advice();
  if (const auto timed = store_.latest<TimingRequest>(); timed && meter()->can_time())
    results.latency = timed;
  const std::scoped_lock lock(mutex_);
  results.tuning = finished_tuning_;
  return study;
}

void Workbench::save_study(const Output& output, const Study& study, const Progress& progress) {
  const bool has_tensors = !study.capture->layers.empty();
  guarded(has_tensors ? DeviceUse::shared : DeviceUse::none, progress, [&](const Progress& own) {
    write_study(has_tensors ? output.only_if([this] { watch_.check(); }) : output, study,
                *compute_->backend(), own);
  });
}

void Workbench::save_capture(const Output& output, const Progress& progress) {
  guarded(DeviceUse::shared, progress, [&](const Progress& own) {
    write_capture(output.only_if([this] { watch_.check(); }), capture(), *compute_->backend(), own);
  });
}

}  // namespace kvlens
