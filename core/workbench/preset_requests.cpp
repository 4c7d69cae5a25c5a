// The requests that estimate, audit, calibrate and export a preset.

#include "core/base/text.h"
#include "core/deploy/engines/export.h"
#include "core/deploy/engines/registry.h"
#include "core/deploy/import/audit.h"
#include "core/measure/calibration/calibrate.h"
#include "core/model/capture/capture_file.h"
#include "core/model/weights/checkpoint_scales.h"
#include "core/model/weights/model_source.h"
#include "core/workbench/calibration_part.h"
#include "core/workbench/display/format.h"
#include "core/workbench/workbench.h"

namespace kvlens {
namespace {

/// Opens each capture and runs the model on each text. Every file is checked before the first run.
std::vector<CalibrationText> calibration_texts(const CalibrationRequest& request,
                                               const ModelRequest& model, Compute& compute,
                                               std::vector<std::string>& notes,
                                               const Progress& progress) {
  std::vector<CalibrationText> texts;
  Paths to_read;
  for (const std::filesystem::path& file : request.files) {
    // The name alone goes into the preset, which may be passed on.
    if (request.uses_open_capture || looks_like_capture(file)) {
      texts.push_back({file.filename(), {read_capture(file, progress)}});
    } else {
      to_read.push_back(file);
    }
  }
  if (request.uses_open_capture || (to_read.empty() && !texts.empty())) return texts;
  const CalibrationPart whole = capture_for_calibration(
      compute, model, read_each_text(to_read, model.tokens, notes), {}, progress);
  std::ranges::copy(whole.notes, std::back_inserter(notes));
  std::ranges::move(texts_of(whole), std::back_inserter(texts));
  return texts;
}

}  // namespace

Advice Workbench::measure(const AdviceEstimateRequest& request,
                          const Progress& /*progress*/) const {
  return estimated_advice(request.question, shape());
}

Estimate Workbench::measure(const EstimateRequest& request, const Progress& /*progress*/) const {
  return {request.preset, shape(), request.deployment};
}

EstimateCurves Workbench::measure(const EstimateCurvesRequest& request,
                                  const Progress& /*progress*/) const {
  return estimate_curves(request.presets, shape(), request.deployment);
}

std::vector<Diagnostic> Workbench::measure(const AuditRequest& request,
                                           const Progress& /*progress*/) const {
  try {
    return audit(import_preset(request.source, shape()), shape());
  } catch (const InputError& error) {
    return {{"", 0, error.what(), Diagnostic::Kind::error}};
  }
}

ExportPreview Workbench::measure(const PreviewRequest& request,
                                 const Progress& /*progress*/) const {
  return preview_export(request.preset, shape(), *request.engine, request.options);
}

Calibrated Workbench::calibrate(const CalibrationRequest& request, const Progress& progress) {
  Calibrated result;
  guarded(DeviceUse::shared, progress, [&](const Progress& own) {
    if (request.checkpoint) {
      ModelSource source(*request.checkpoint, own);
      if (source.is_gguf())
        throw InputError(
            "{}: KV scales cannot be loaded from a GGUF; give the checkpoint that it was made from",
            source.name());
      result.preset = with_checkpoint_scales(request.preset, source.weights(), shape());
      return;
    }
    check_calibratable(request.preset);
    const std::shared_ptr<Backend> backend = compute_->backend();
    const DType open_type =
        has_tensors() ? capture().layers.front().cache.key.dtype : DType::float32;
    std::vector<CalibrationText> texts =
        calibration_texts(request,
                          {.model = model_name_,
                           .tokens = request.tokens || !has_weights() || !opened_.origin
                                         ? request.tokens
                                         : opened_.origin->request.tokens,
                           .dtype = request.dtype.value_or(open_type)},
                          *compute_, result.notes, own);
    if (request.uses_open_capture)
      texts.insert(texts.begin(), {inputs_.at(0).filename(), {analyzer()->capture()}});
    result.preset = calibrated(
        request.preset, texts, *backend,
        request.context > 0 ? request.context : texts.front().documents.front().shape.context, own);
  });
  return result;
}

std::string Workbench::compare_errors(const Plan& own, const Plan& nearest,
                                      const Progress& progress) {
  if (!has_tensors()) return "To measure the error of both plans, give a capture as MODEL.";
  const auto figures = [&](const Plan& plan) {
    const Answer<ErrorRequest> errors = run(ErrorRequest{{}, plan}, progress);
    const Metric metric =
        errors->mean(Metric::output_nmse) ? Metric::output_nmse : Metric::key_nmse;
    return fmt::format("{} {} at {:.2f} bits per value",
                       lower_case(metric_title(metric, plan.layers.front().shape)),
                       number_text(errors->mean(metric)),
                       footprint(plan, errors->tokens).bits_per_value());
  };
  return fmt::format("Measured on this capture, the nearest plan has {}. Your plan has {}.",
                     figures(nearest), figures(own));
}

std::vector<std::string> Workbench::complete_fits(Plan& plan, const Preset& preset,
                                                  const Progress& progress) {
  Calibrated fitted;
  try {
    fitted = calibrate({.preset = preset, .uses_open_capture = has_tensors() && !inputs_.empty()},
                       progress);
  } catch (const InputError& error) {
    throw InputError(
        "{}\nThe preset {} must be calibrated for this export. Give the model with its weights, a "
        "capture, or a calibrated preset.",
        error.what(), preset.name);
  }
  for (LayerPlan& layer : plan.layers) {
    for_each_codec(layer, [&](Side side, const Codec& codec, SharedCalibration& saved) {
      if (!saved && codec.needs_fit())
        saved = calibration_for(fitted.preset, layer.shape.index, side, codec);
    });
  }
  fitted.notes.push_back(fmt::format(
      "The preset lacked its fits, so it was calibrated on {}. To fit it on other text, "
      "calibrate it before the export.",
      fitted.preset.calibrations.front()->source));
  return fitted.notes;
}

Exported Workbench::export_plan(const ExportRequest& request, const Progress& progress) {
  const Engine& engine = *request.engine;
  Plan plan = request.subject.plan;
  plan.check_fits();
  ExportOptions options = request.options;
  options.inputs.insert(options.inputs.end(), inputs_.begin(), inputs_.end());
  check_export_output(engine, options, request.output);

  std::vector<std::string> warnings = plan.warnings;
  if (!shape().gguf.empty() && &engine != &kLlamaCpp && &engine != &kOllama &&
      !engine.loads_plans()) {
    warnings.push_back(
        fmt::format("This model is a GGUF, which is llama.cpp's format. {} may need the checkpoint "
                    "that it was made from.",
                    engine.title));
  }
  const Answer<PreviewRequest> preview =
      run(PreviewRequest{{}, request.subject.preset, &engine, request.options}, progress);
  // With no nearest plan, the export is either exact or refused with its reasons.
  if (preview->nearest && preview->served) {
    const std::string refusal =
        fmt::format("{}\nThe nearest plan that it can serve has {}.",
                    refusal_of(engine, preview->blockers), summary_of(*preview->served));
    if (!request.takes_nearest) {
      throw NearestPlanOffered(refusal + "\n" + compare_errors(plan, *preview->served, progress),
                               preview->needs_fork && !options.vllm_fork);
    }
    warnings.push_back(refusal + " The nearest plan was exported instead.");
    plan = *preview->served;
  }
  if (!request.is_dry_run && lacks_fits(plan, engine)) {
    draft_export(plan, engine, options, request.output);  // so that a refusal comes before the work
    std::ranges::move(
        complete_fits(plan, preview->nearest.value_or(request.subject.preset), progress),
        std::back_inserter(warnings));
  }
  const auto finish = request.is_dry_run ? draft_export : kvlens::export_plan;
  return {finish(plan, engine, options, request.output), std::move(warnings)};
}

}  // namespace kvlens
