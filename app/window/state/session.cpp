#include "app/window/state/session.h"

#include <algorithm>

#include "app/window/state/deployment_changes.h"
#include "core/base/embedded.h"
#include "core/base/text.h"
#include "core/model/capture/capture_file.h"
#include "core/model/weights/model_names.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/yaml_patch.h"
#include "core/workbench/charts/presets.h"
#include "core/workbench/deploying.h"
#include "core/workbench/parts/merge.h"
#include "views/wording.h"

namespace kvlens {
namespace {

using SharedCompute = std::shared_ptr<Compute>;

/// Their results belong to one workbench.
constexpr std::array kRequestLanes{
    Jobs::Kind::calibration, Jobs::Kind::nearest_plan, Jobs::Kind::analysis,
    Jobs::Kind::view,        Jobs::Kind::quality,      Jobs::Kind::needle,
    Jobs::Kind::replies,     Jobs::Kind::advice,       Jobs::Kind::advice_preview,
    Jobs::Kind::survey,      Jobs::Kind::tuning,       Jobs::Kind::plan_check,
    Jobs::Kind::audit,       Jobs::Kind::estimate,     Jobs::Kind::preview,
    Jobs::Kind::sensitivity, Jobs::Kind::dequantized};

}  // namespace

class Session::DeploymentChange : public QUndoCommand {
 public:
  DeploymentChange(Session& session, DeploymentChoice after, const QString& description,
                   bool merges)
      : QUndoCommand(description),
        session_(session),
        before_(session.choice_),
        after_(std::move(after)),
        merges_(merges) {}

  void undo() override { show(before_); }
  void redo() override { show(after_); }
  int id() const override { return 2; }

  bool mergeWith(const QUndoCommand* command) override {
    const auto& next = *static_cast<const DeploymentChange*>(command);
    if (!next.merges_ || next.text() != text()) return false;
    after_ = next.after_;
    return true;
  }

 private:
  void show(const DeploymentChoice& choice) {
    session_.choice_ = choice;
    session_.replan();
  }

  Session& session_;
  DeploymentChoice before_;
  DeploymentChoice after_;
  bool merges_;
};

Session::Session(SharedCompute compute, const std::vector<PresetText>& presets,
                 DeploymentChoice choice)
    : compute_(std::move(compute)),
      device_name_(text(compute_->backend()->device_name())),
      document_(presets),
      choice_(std::move(choice)) {
  connect(&document_, &Document::changed, this, &Session::replan);
}

std::vector<PresetText> first_presets(const ModelShape& shape) {
  if (shape.gguf.empty()) return {PresetText::load("turboquant_4bit_nc"), PresetText::load("fp8")};
  return {PresetText::load("q8_0"), PresetText::load("q4_0")};
}

Capture sample_capture(const Progress& progress) {
  const EmbeddedFile& sample = embedded_captures().front();
  return read_capture({sample.bytes, nullptr}, std::string(sample.name), progress);
}

void Session::open_sample() {
  load(Replaces::results, [](const SharedCompute& compute, const Progress& progress) {
    const auto read = [&] { return Study{std::make_shared<Capture>(sample_capture(progress))}; };
    return Loaded{Loaded::Kind::sample, std::make_shared<Workbench>(compute, read)};
  });
}

void Session::open_file(const QString& file, bool is_study) {
  load(is_study ? Replaces::everything : Replaces::results,
       [path = file.toStdString()](const SharedCompute& compute, const Progress& progress) {
         return Loaded{Loaded::Kind::file, Workbench::open_file(compute, path, progress), path};
       });
}

void Session::open_parts(const QStringList& paths) {
  load(Replaces::everything, [names = utf8_strings(paths)](const SharedCompute& compute,
                                                           const Progress& progress) {
    const auto read = [&] { return merge_parts({names.begin(), names.end()}, progress).study(); };
    return Loaded{Loaded::Kind::parts, std::make_shared<Workbench>(compute, read)};
  });
}

bool Session::repeats(const ModelRequest& request) const {
  if (!workbench_) return false;
  const std::optional<Origin>& origin = workbench_->opened().origin;
  if (!origin) return false;
  const ModelRequest& before = origin->request;
  return (request.model == before.model || request.model == workbench_->model_name()) &&
         request.token_ids_file == before.token_ids_file &&
         (request.token_ids_file || request.texts == before.texts) &&
         request.scores_prompts == before.scores_prompts && request.tokens == before.tokens &&
         request.dtype_or_default() == before.dtype_or_default();
}

void Session::open_model(const ModelRequest& request, const std::vector<std::string>& notes) {
  const Replaces expected = repeats(request) ? Replaces::nothing : Replaces::results;
  load(expected, [request, notes](const SharedCompute& compute, const Progress& progress) {
    Loaded loaded{Loaded::Kind::model,
                  Workbench::open_model(compute, request, ModelOutput::cache, progress),
                  request.model};
    loaded.notes = notes;
    std::ranges::copy(loaded.workbench->notes(), std::back_inserter(loaded.notes));
    if (request.is_built_in()) loaded.notes.emplace_back("The text is the model-written sample.");
    return loaded;
  });
}

void Session::open_config(const std::string& model) {
  load(Replaces::results, [model](const SharedCompute& compute, const Progress& progress) {
    return Loaded{Loaded::Kind::config, Workbench::open_shape(compute, model, progress), model};
  });
}

void Session::load(Replaces expected, const Loader& work) {
  load_guard_(expected, [this, expected, work](bool discards) {
    start_load(work, discards ? expected : Replaces::nothing);
  });
}

void Session::start_load(const Loader& work, Replaces given_up) {
  const auto checked_work = [work, compute = compute_,
                             presets = document_.presets()](const Progress& progress) {
    Loaded loaded = work(compute, progress);
    // A pattern may run away on this model's names, and must do so before anything is replaced.
    resolve_all(loaded.study().presets.empty() ? presets : loaded.study().compared(),
                loaded.workbench->shape());
    return loaded;
  };
  jobs_.start(Jobs::Kind::load, checked_work,
              [this, given_up, presets = document_.written(), choice = choice_](Loaded loaded) {
                loaded.continues = workbench_ && loaded.workbench->continue_from(*workbench_);
                const Replaces replaces = loaded.continues                 ? Replaces::nothing
                                          : loaded.study().presets.empty() ? Replaces::results
                                                                           : Replaces::everything;
                const bool loses_new_edits = replaces == Replaces::everything &&
                                             (presets != document_.written() || choice != choice_);
                if (replaces <= given_up && !loses_new_edits) return adopt(loaded);
                load_guard_(replaces, [this, loaded](bool /*discards*/) { adopt(loaded); });
              });
}

void Session::adopt(Loaded loaded) {
  const Study& study = loaded.study();
  if (!study.presets.empty()) {
    choice_ = study.deployment;
  } else if (workbench_) {
    for (std::string& note : drop_unsuited(choice_, shape(), loaded.workbench->shape()))
      loaded.notes.push_back(std::move(note));
  }
  if (const auto before = workbench_ ? workbench_->opened().origin : std::nullopt;
      before && study.origin && loaded.kind == Loaded::Kind::model &&
      before->request.model == study.origin->request.model &&
      before->weights != study.origin->weights)
    loaded.notes.emplace_back(
        "This model's weights have changed since the earlier results, which were not kept.");
  const bool was_gguf = workbench_ && !shape().gguf.empty();
  has_first_presets_ &= study.presets.empty() && !document_.history().canUndo();
  shows_sample_ = loaded.kind == Loaded::Kind::sample;
  presets_.clear();
  dequantized_file_.clear();
  for (const Jobs::Kind lane : kRequestLanes) drop(lane);
  jobs_.let_go(std::exchange(workbench_, loaded.workbench), Jobs::Kind::analysis);
  if (!loaded.continues) selection_ = first_selection(workbench_->capture());
  if (study.presets.empty()) {
    if (was_gguf == shape().gguf.empty()) {
      export_.engine = &usual_engine(shape());
      Study first{study.capture};
      for (const PresetText& one : first_presets(shape()))
        first.presets.push_back({one.preset, one.yaml});
      if (has_first_presets_) {
        document_.reset(first);
      } else if (!was_gguf && !choice_.engine && document_.preset().target == kVllm.name) {
        loaded.notes.emplace_back(
            "Your presets were kept, so the figures are for vLLM. To run this GGUF in llama.cpp "
            "or Ollama, choose that under \"Serve with\".");
      }
    }
    document_.bind_to(shape());
  } else {
    document_.reset(study);
    selection_ = study.selection;
    export_ = {study.engine, study.engine_options};
  }
  selection_ = clamped(selection_);
  emit opened(loaded);
  replan();
}

void Session::start(Jobs::Kind lane, const Work& work) {
  jobs_.start(
      lane,
      [workbench = workbench_, work](const Progress& progress) {
        work(*workbench, progress);
        return true;
      },
      [this](bool) {
        emit answered();
        measure_errors();
      });
}

void Session::drop(Jobs::Kind lane) {
  asked_in(lane).reset();
  jobs_.cancel(lane);
}

void Session::retry() {
  for (const Jobs::Kind lane : kRequestLanes) {
    if (!jobs_.is_running(lane)) asked_in(lane).reset();
  }
  emit changed();
  measure_errors();
}

Study Session::study() const {
  Study study = workbench_->study(document_.written(), choice_);
  study.active = document_.active();
  study.selection = selection_;
  study.view = view_.toStdString();
  study.engine = export_choice().engine;
  study.engine_options = export_.options;
  return study;
}

void Session::refit(const QString& description, const CalibrationRequest& request) {
  jobs_.start(
      Jobs::Kind::calibration,
      [workbench = workbench_, request, yaml = document_.yaml()](const Progress& progress) {
        const auto [fitted, notes] = workbench->calibrate(request, progress);
        return std::pair(PresetText{fitted, patched_yaml(yaml, request.preset, fitted,
                                                         builtin_presets(workbench->shape()))},
                         text(joined(notes, " ")));
      },
      [this, description, asked = request.preset, index = document_.active()](const auto& result) {
        if (index >= document_.count() || document_.preset(index) != asked) {
          return emit calibration_changed(
              "The preset was edited while this was running, so the new scales were not applied. "
              "Try again.");
        }
        document_.activate(index);
        document_.edit_text(result.first, description, false);
        emit calibration_changed(
            ("The preset has new scales. Save it to keep them. " + result.second).trimmed());
      });
}

void Session::calibrate(const QStringList& files) {
  CalibrationRequest request{.preset = document_.preset(),
                             .tokens = calibration_run_.tokens,
                             .dtype = calibration_run_.dtype,
                             .context = deployment_.context};
  for (const QString& file : files) request.files.emplace_back(file.toStdString());
  refit("Calibrate", request);
}

void Session::load_scales(const QString& checkpoint_folder) {
  refit("Load scales",
        {.preset = document_.preset(), .checkpoint = checkpoint_folder.toStdString()});
}

void Session::forget_calibration() {
  Preset bare = document_.preset();
  bare.calibrations.clear();
  document_.edit(bare, "Remove the calibration", false);
}

Subject Session::subject() const {
  std::vector<bool> unserved;
  unserved.reserve(presets_.size());
  for (const ResolvedPreset& preset : presets_)
    unserved.push_back(is_unserved(preset.plan, deployment_, export_.options));
  return {plan(),
          selection_,
          document_.labels(),
          document_.active(),
          device_name_,
          tokens(),
          text(provenance_name(shape())),
          deployment_,
          unserved};
}

Selection Session::clamped(Selection selection) const {
  const auto within = [](int value, auto count) {
    return std::max(0, std::min(value, static_cast<int>(count) - 1));
  };
  const bool has_tensors = workbench_->has_tensors();
  selection.slot = CacheSlot{within(to_int(selection.slot), shape().layers.size())};
  selection.head = within(selection.head, shape().layers[selection.slot].heads);
  selection.query =
      within(selection.query,
             has_tensors ? workbench_->capture().layers[selection.slot].query_positions.size() : 0);
  return lacks(selection.metric) ? selection.with(nmse_of(selection.side)) : selection;
}

bool Session::lacks(Metric metric) const {
  if (is_output_kl(metric)) return !workbench_->has_output_kl();
  const bool has_errors = workbench_->has_tensors() || !workbench_->opened().results.errors.empty();
  return is_attention(metric) && has_errors && !workbench_->has_queries();
}

void Session::select(Selection selection) {
  if (!has_plans() || clamped(selection) == selection_) return;
  const Metric before = std::exchange(selection_, clamped(selection)).metric;
  emit changed();
  if (is_output_kl(selection_.metric) != is_output_kl(before)) measure_errors();
}

void Session::choose_deployment(const DeploymentChoice& choice, const QString& description,
                                bool continuous) {
  if (choice != choice_)
    document_.history().push(new DeploymentChange(*this, choice, description, continuous));
}

ExportChoice Session::export_choice() const {
  if (!has_plans()) return export_;
  const Engine* imported = choice_.server ? find_engine(choice_.server->engine) : nullptr;
  for (const Engine* engine : {engine_of(plan()), imported, deployment_.target.engine}) {
    if (engine != nullptr) return {engine, export_.options};
  }
  return export_;
}

void Session::choose_export(const ExportChoice& choice) {
  const bool is_other_engine = choice.engine != export_choice().engine;
  const bool is_other_fork = choice.options.vllm_fork != export_.options.vllm_fork;
  export_ = choice;
  if (is_other_fork) emit changed();  // it decides which plans the charts mark as unserved
  if (is_other_engine) {
    DeploymentChoice edited = choice_;
    edited.engine = choice.engine;
    choose_deployment(edited, "Change the engine");
  }
  emit export_chosen();
}

void Session::replan() {
  if (!workbench_) return;
  const std::vector<Preset> compared = document_.presets();
  deployment_ = deployment_for(choice_, compared, shape());
  std::vector<ResolvedPreset> presets;
  presets.reserve(compared.size());
  for (const Preset& preset : compared) presets.push_back(resolved(preset, shape(), deployment_));
  presets_ = std::move(presets);
  emit plans_changed();
  // The view's own request goes first, so that it need not wait for presets that it does not show.
  emit changed();
  measure_errors();
}

Answer<ErrorRequest> Session::errors(int preset) const {
  ErrorRequest request{{}, presets_[preset].plan};
  if (is_output_kl(selection_.metric)) request.kl_window = quality_window(deployment_, shape());
  Answer<ErrorRequest> known = workbench_->find(request);
  // Without the weights, the views say that the shares are missing.
  return known || workbench_->has_weights() ? known
                                            : workbench_->find(ErrorRequest{{}, request.plan});
}

template <typename RequestOf>
void Session::measure_missing(Jobs::Kind lane, RequestOf request_of) {
  decltype(request_of(0)) missing;
  for (int preset = 0; preset < std::ssize(presets_); ++preset) {
    const auto request = request_of(preset);
    if (request && !workbench_->find(*request) && (!missing || preset == document_.active()))
      missing = request;
  }
  if (missing) {
    result(lane, *missing);
  } else if (asked_in(lane).has_value()) {
    drop(lane);
    emit answered();  // its job may have ended a moment ago, and not yet said so
  }
}

void Session::measure_errors() {
  if (!has_plans() || !workbench_->has_tensors()) return;
  measure_missing(Jobs::Kind::analysis, [&](int preset) {
    return std::optional(ErrorRequest{{}, presets_[preset].plan});
  });
  measure_missing(Jobs::Kind::sensitivity, [&](int preset) -> std::optional<SensitivityRequest> {
    const Plan& plan = presets_[preset].plan;
    if (!is_output_kl(selection_.metric) || !workbench_->has_weights() ||
        !plan.fit_errors.empty() || errors(preset))
      return std::nullopt;
    return SensitivityRequest{{}, plan, quality_window(deployment_, shape())};
  });
}

void Session::compare_dequantized(const QString& file) {
  const auto show = [this, file](bool /*is_read*/) {
    dequantized_file_ = file;
    emit changed();
  };
  if (file.isEmpty()) return show(true);
  jobs_.start(
      Jobs::Kind::dequantized,
      [workbench = workbench_, path = file.toStdString()](const Progress& progress) {
        workbench->forget<DequantizedRequest>();  // the file may have been written again
        return workbench->run(DequantizedRequest{{}, path}, progress) != nullptr;
      },
      show);
}

}  // namespace kvlens
