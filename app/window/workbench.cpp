#include "app/window/workbench.h"

#include <algorithm>

#include "app/calibration_texts.h"
#include "app/loaded_model.h"
#include "core/base/embedded.h"
#include "core/base/text.h"
#include "core/model/capture/capture_file.h"
#include "core/model/forward/forward.h"
#include "core/model/weights/checkpoint_scales.h"
#include "core/model/weights/weight_files.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/yaml_patch.h"
#include "core/workbench/study/study_file.h"
#include "views/wording.h"

namespace kvlens {

Workbench::Workbench(Compute compute, const std::vector<PresetText>& presets)
    : compute_(std::move(compute)),
      device_name_(text(compute_.backend->device_name())),
      document_(presets) {
  connect(&document_, &Document::changed, this, &Workbench::replan);
}

Capture sample_capture(const Progress& progress) {
  const EmbeddedFile& sample = embedded_captures().front();
  return read_capture({sample.bytes, nullptr}, std::string(sample.name), progress);
}

void Workbench::open_sample() {
  load([](const Progress& progress) {
    return Loaded{Loaded::Kind::sample,
                  {std::make_shared<const Capture>(sample_capture(progress))}};
  });
}

void Workbench::open_file(const QString& file) {
  load([path = file.toStdString()](const Progress& progress) {
    return Loaded{Loaded::Kind::file, read_study(path, progress), path};
  });
}

void Workbench::open_model(const ModelRequest& request) {
  load([request, device = compute_.model_device](const Progress& progress) {
    const PreparedRun run = prepare_run(request, Reach::cache, progress);
    Loaded loaded{Loaded::Kind::model,
                  {std::make_shared<const Capture>(capture_model(run, device, progress)),
                   origin_of(request, run)},
                  request.model,
                  run.notes};
    if (request.text == sample_text())
      loaded.notes.emplace_back("The text is the model-written sample.");
    return loaded;
  });
}

void Workbench::open_config(const std::string& model) {
  load([model](const Progress& progress) {
    Capture bare;
    bare.shape = load_model_shape(model, progress);
    return Loaded{Loaded::Kind::config, {std::make_shared<const Capture>(std::move(bare))}, model};
  });
}

void Workbench::plan_for(int64_t tokens) {
  if (std::exchange(planned_tokens_, tokens) != tokens && has_plans() && !has_text()) replan();
}

void Workbench::load(const std::function<Loaded(const Progress&)>& work) {
  const auto checked_work = [work, presets = document_.presets()](const Progress& progress) {
    Loaded loaded = work(progress);
    // A pattern may run away on this model's names, and must do so before anything is replaced.
    resolve_all(loaded.study.presets.empty() ? presets : loaded.study.compared(),
                loaded.study.capture->shape);
    return loaded;
  };
  jobs_.start(Jobs::Kind::load, checked_work, [this](const Loaded& loaded) {
    if (!guard_ || continues(loaded)) return adopt(loaded);
    guard_(!loaded.study.presets.empty(), [this, loaded] { adopt(loaded); });
  });
}

bool Workbench::continues(const Loaded& loaded) const {
  const std::optional<Origin>& next = loaded.study.origin;
  const Capture& read = *loaded.study.capture;
  return loaded.kind == Loaded::Kind::model && origin_ && next &&
         origin_->weights == next->weights && origin_->request.text == next->request.text &&
         origin_->request.dtype == next->request.dtype && read.token_ids == capture().token_ids &&
         read.shape.layers == capture().shape.layers;
}

void Workbench::adopt(const Loaded& loaded) {
  const Study& study = loaded.study;
  const bool goes_on = continues(loaded);
  const bool is_model = loaded.kind == Loaded::Kind::model;
  plans_.clear();
  for (const Jobs::Kind kind : Jobs::kModelKinds) jobs_.cancel(kind);
  for (const Jobs::Kind kind :
       {Jobs::Kind::view, Jobs::Kind::calibration, Jobs::Kind::nearest_plan})
    jobs_.cancel(kind);
  origin_ = study.origin;
  model_ = is_model || loaded.kind == Loaded::Kind::config ? loaded.name
           : origin_                                       ? origin_->request.model
                                                           : study.capture->shape.name;
  jobs_.let_go(
      std::exchange(loaded_model_, is_model ? std::make_shared<LoadedModel>(origin_.value().request,
                                                                            compute_.model_device)
                                            : nullptr),
      Jobs::Kind::quality);
  jobs_.let_go(
      std::exchange(analyzer_, std::make_shared<Analyzer>(study.capture, compute_.backend)),
      Jobs::Kind::analysis);
  if (!goes_on) {
    results_ = study.results;
    selection_ = first_selection(capture());
  }
  if (study.presets.empty()) {
    document_.bind_to(capture().shape);
  } else {
    document_.reset(study);
    selection_ = study.selection;
    export_ = {study.engine, study.engine_options};
  }
  selection_ = clamped(selection_);
  emit opened(loaded, goes_on);
  replan();
}

Study Workbench::study() const {
  Study study{analyzer_->shared_capture(),
              origin_,
              document_.written(),
              document_.active(),
              selection_,
              view_.toStdString(),
              export_.engine,
              export_.options,
              results_};
  for (int preset = 0; preset < document_.count(); ++preset) {
    if (const Analysis* known = analysis(preset))
      study.results.add(document_.preset(preset), *known);
  }
  return study;
}

void Workbench::record(const std::function<void(Results&)>& change) {
  change(results_);
  emit recorded();
}

void Workbench::record_latency(const std::vector<Preset>& presets, const Latency& latency) {
  results_.latency = std::make_shared<const Compared<Latency>>(Compared<Latency>{presets, latency});
}

void Workbench::refit(
    const QString& description,
    const std::function<Preset(Preset, std::vector<std::string>&, const Progress&)>& work) {
  jobs_.start(
      Jobs::Kind::calibration,
      [work, preset = document_.preset(), yaml = document_.yaml(),
       bases = builtin_presets(capture().shape)](const Progress& progress) {
        std::vector<std::string> notes;
        const Preset fitted = work(preset, notes, progress);
        return std::pair(PresetText{fitted, patched_yaml(yaml, preset, fitted, bases)},
                         text(joined(notes, " ")));
      },
      [this, description, asked = document_.preset(),
       index = document_.active()](const auto& result) {
        if (index >= document_.count() || document_.preset(index) != asked) {
          return emit calibration_changed(
              "The preset changed meanwhile, so it was left as it is. Try again.");
        }
        document_.activate(index);
        document_.edit_text(result.first, description, false);
        emit calibration_changed(
            ("The preset has new scales. Save it to keep them. " + result.second).trimmed());
      });
}

void Workbench::calibrate(const QStringList& files) {
  CalibrationRequest request{
      .model = model_,
      .files = {},
      .dtype = has_tensors() ? capture().layers.front().cache.key.dtype : DType::float32};
  for (const QString& file : files) request.files.push_back(file.toStdString());
  refit("Calibrate", [request, compute = compute_](Preset preset, std::vector<std::string>& notes,
                                                   const Progress& progress) {
    check_calibratable(preset);
    return calibrated(std::move(preset),
                      calibration_texts(request, compute.model_device, notes, progress),
                      *compute.backend, progress);
  });
}

void Workbench::load_scales(const QString& checkpoint_folder) {
  refit("Load scales", [folder = checkpoint_folder.toStdString(), shape = capture().shape](
                           Preset preset, std::vector<std::string>&, const Progress&) {
    return with_checkpoint_scales(std::move(preset), folder, shape);
  });
}

void Workbench::forget_calibration() {
  Preset bare = document_.preset();
  bare.calibrations.clear();
  document_.edit(bare, "Forget the calibration", false);
}

bool Workbench::has_queries() const {
  if (!has_tensors())
    return !results_.errors.empty() && results_.errors.front().second.mean(Metric::output_nmse);
  return std::ranges::any_of(capture().layers, [](const CapturedLayer& layer) {
    return static_cast<bool>(layer.queries);
  });
}

Subject Workbench::subject() const {
  return {plan(),       selection_, document_.labels(),        document_.active(),
          device_name_, tokens(),   text(capture().shape.name)};
}

Selection Workbench::clamped(Selection selection) const {
  const auto within = [](int value, auto count) {
    return std::max(0, std::min(value, static_cast<int>(count) - 1));
  };
  selection.layer = within(selection.layer, capture().shape.layers.size());
  selection.head = within(selection.head, capture().shape.layers[selection.layer].heads);
  selection.query =
      within(selection.query,
             has_tensors() ? capture().layers[selection.layer].query_positions.size() : 0);
  return is_attention(selection.metric) && (has_tensors() || !results_.errors.empty()) &&
                 !has_queries()
             ? selection.with(nmse_of(selection.side))
             : selection;
}

void Workbench::select(Selection selection) {
  if (!analyzer_ || clamped(selection) == selection_) return;
  selection_ = clamped(selection);
  emit changed();
}

void Workbench::replan() {
  if (!analyzer_) return;
  plans_ = resolve_all(document_.presets(), capture().shape);
  analyses_.clear();
  for (const Plan& plan : plans_) analyses_.push_back(results_.analysis_of(plan));
  emit plans_changed();
  resume();
}

void Workbench::resume() {
  if (!analyzer_) return;
  std::optional<int> missing;
  for (int i = 0; has_tensors() && i < std::ssize(plans_); ++i) {
    if (!analyses_[i]) analyses_[i] = analyzer_->remembered(plans_[i]);
    if (!analyses_[i] && (!missing || i == document_.active())) missing = i;
  }
  // The view's own job goes first, so that it need not wait for presets that it does not show.
  emit changed();
  if (!missing) return jobs_.cancel(Jobs::Kind::analysis);
  jobs_.start(
      Jobs::Kind::analysis,
      [analyzer = analyzer_, plan = plans_[*missing]](const Progress& progress) {
        return analyzer->analyze(plan, progress);
      },
      [this](const Analysis& /*remembered*/) { resume(); });
}

}  // namespace kvlens
