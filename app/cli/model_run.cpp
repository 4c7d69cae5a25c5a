#include "app/cli/model_run.h"

#include <nlohmann/json.hpp>

#include "app/cli/console.h"
#include "app/cli/reports.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/deploy/import/audit.h"
#include "core/model/capture/capture_file.h"

namespace kvlens::cli {

Compute compute_for_model(const Options& options) {
  Compute compute = choose_compute(options.device);
  if (options.device == DeviceChoice::cuda && compute.model_device != Device::cuda) {
    throw InputError("--device cuda: {}", compute.cpu_reason);
  }
  return compute;
}

ModelRequest model_request(const Options& options, Reach reach) {
  if (is_capture_file(options.input))
    throw InputError("{}: this is a capture, which holds no weights; name the model",
                     options.input);
  ModelRequest request{
      .model = options.input,
      .text = std::string(reach == Reach::cache ? sample_text() : anthology_text()),
      .text_name = reach == Reach::cache ? kSampleName : kAnthologyName,
      .token_ids_file = options.token_ids_file,
      .tokens = options.tokens,
      .queries = options.queries,
      .dtype = options.dtype.value_or(DType::float32)};
  if (!options.text_file) return request;
  request.text = read_text(*options.text_file);
  // The name alone, as it may go into a preset that is passed on.
  request.text_name = std::filesystem::path(*options.text_file).filename();
  if (trimmed(request.text).empty()) throw InputError("{}: the text is empty", *options.text_file);
  return request;
}

ModelRun::ModelRun(const ModelRequest& request, const Compute& compute)
    : prepared(prepare_run(request, Reach::logits, console_progress())),
      model(make_language_model(prepared.model, make_backend(compute.model_device))) {}

void ModelRun::set_dtype(DType dtype) {
  const Device device = model->backend().device();
  prepared.model.dtype = dtype;
  model.reset();  // first, as the next one plans by the memory that is free
  model = make_language_model(prepared.model, make_backend(device));
}

std::vector<Plan> ModelRun::plans(const Options& options, std::span<const Imported> presets) const {
  std::vector<Plan> all;
  for (const Imported& preset : presets) {
    all.push_back(audited_plan(options.for_model(preset, model->shape()), model->shape()));
    all.back().check_fits();
  }
  return all;
}

nlohmann::ordered_json ModelRun::provenance() const {
  return {{"device", device_kind(model->backend().device())},
          {"device_name", model->backend().device_name()},
          {"model", model->shape().name},
          {"dtype", name_of(prepared.model.dtype)},
          {"text", prepared.passage.name}};
}

std::string ModelRun::description() const {
  return fmt::format("{} reading {}", model->shape().name,
                     model->provenance(prepared.passage.name));
}

}  // namespace kvlens::cli
