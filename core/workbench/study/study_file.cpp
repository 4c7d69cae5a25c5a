#include "core/workbench/study/study_file.h"

#include <algorithm>

#include "core/model/capture/capture_file.h"
#include "core/model/capture/capture_metadata.h"
#include "core/model/capture/saved_shape.h"
#include "core/model/weights/model_source.h"
#include "core/workbench/study/archive_file.h"

namespace kvlens {
namespace {

void record_selection(const Archive& a, Study& study) {
  Selection& at = study.selection;
  Words metrics;
  std::ranges::transform(kMetrics, std::back_inserter(metrics),
                         [](Metric of) { return name_of(of); });
  a["preset"].whole(study.active, 0, std::ssize(study.presets) - 1);
  a["layer"].whole(at.slot, 0, kMaxLayers);
  a["head"].whole(at.head, 0, kMaxHeads);
  a["query"].whole(at.query, 0, kMaxTokens);
  a["reader"].maybe(
      at.reader, [](const Archive& item, LayerIndex& index) { item.whole(index, 0, kMaxLayers); });
  a["side"].choice(at.side, kSideWords);
  a["metric"].choice(at.metric, metrics);
  a["view"].text(study.view);
  a["engine"].engine(study.engine);
  a["engine"].require(study.engine != nullptr, "an engine's name");
  a["vllm_fork"].flag(study.engine_options.vllm_fork);
  a["convention"].choice(study.engine_options.convention,
                         Words{"activation_scale", "activation_quanter"});
}

void record_work(const Archive& a, Study& study) {
  a["origin"].maybe(study.origin, record_origin);
  a["compared"].list(study.presets, 1, kMaxCompared,
                     [](const Archive& item, WrittenPreset& preset) { item.preset(preset); });
  record_selection(a["selection"], study);
  if (a["deployment"].is_present()) {
    record_choice(a["deployment"], study.deployment);
  } else {
    // Such a study measured the codecs alone.
    study.deployment.engine = nullptr;
    a["selection"]["tensor_parallel"].whole(study.deployment.sizes.gpus.emplace(), 1, kMaxRanks);
  }
  record_results(a["results"], study.results);
  a["bookmarks"].map(study.bookmarks,
                     [](const Archive& item, std::string& name, std::string& path) {
                       item["name"].text(name);
                       item["path"].text(path);
                     });
}

}  // namespace

Study read_study(const SharedBytes& file, const std::string& origin, const Progress& progress) {
  const Safetensors content = read_safetensors(file, origin);
  const std::optional<StudyParts> parts = study_parts(content, origin);
  if (content.metadata.contains(kJobVersionKey))
    throw InputError(
        "{}: this belongs to a split job; `kvlens-cli merge` makes a study of its parts", origin);
  if (!parts) return {std::make_shared<const Capture>(capture_in(content, origin, progress))};
  progress.step("Reading the study");

  Study study;
  const auto add_tensors = [&](Capture& capture) {
    if (content.metadata.contains(kCaptureMetadataKey))
      capture = capture_in(content, origin, progress);
    study.capture = std::make_shared<const Capture>(capture);
  };
  read_archive(*parts, origin, add_tensors, [&](const Archive& a) { record_work(a, study); });
  return study;
}

Study read_study(const std::filesystem::path& path, const Progress& progress) {
  return read_study(map_file(path), path.string(), progress);
}

FileKind study_kind() {
  return {"a study", [](const std::filesystem::path& path) {
            return read_safetensors(path).metadata.contains(kStudyVersionKey);
          }};
}

void write_study(const Output& output, Study study, Backend& backend, const Progress& progress) {
  progress.step("Saving");
  const Capture& capture = *study.capture;
  Safetensors content =
      capture.layers.empty() ? Safetensors() : stored_capture(capture, backend, progress);
  content.metadata[kStudyVersionKey] = std::to_string(format_version_for(capture.shape));
  write_archive(
      output, std::move(content), capture, [&](const Archive& a) { record_work(a, study); },
      progress);
}

ModelShape load_model_shape(const std::string& model, const Progress& progress) {
  if (is_capture_file(model)) return read_study(model, progress).capture->shape;
  return ModelSource(model, progress).shape();
}

}  // namespace kvlens
