#include "core/workbench/parts/part_file.h"

#include "core/model/capture/capture_file.h"
#include "core/workbench/parts/work_records.h"
#include "core/workbench/study/archive_file.h"

namespace kvlens {
namespace {

constexpr const char* kJobVersion = "1";
/// Only a part has it. It says which one, for people and other programs.
constexpr const char* kPartKey = "kvlens_part";

void record_options(const Archive& a, Job& job) {
  a["lengths"].wholes(job.grid.lengths, 1, kMaxTokens);
  a["depths"].wholes(job.grid.depths, 0, 100);
  a["repeats"].whole(job.grid.repeats, 0, kMostNeedleTrials);
  a["prompts"].maybe(job.prompts,
                     [](const Archive& item, int& count) { item.whole(count, 1, kMostPrompts); });
  a["reply_tokens"].maybe(job.reply_tokens, [](const Archive& item, int& count) {
    item.whole(count, 1, kMostReplyTokens);
  });
  const auto record_file = [](const Archive& item, TextFile& file) {
    item["name"].text(file.name);
    item["content"].text(file.content);
    item["is_cut"].flag(file.is_cut);
  };
  a["calibration_files"].list(
      job.calibration_files, job.kind == JobKind::calibrate ? 1 : 0, Archive::kAny,
      [&](const Archive& text, auto& files) { text.list(files, 0, Archive::kAny, record_file); });
}

void record_job(const Archive& a, Job& job) {
  Study& study = job.study;
  a["command"].choice(job.kind, kJobNames);
  a["parts"].whole(job.parts, 1, kMostParts);
  Origin& origin = a.is_reading() ? study.origin.emplace() : study.origin.value();
  record_origin(a["origin"], origin);
  a["token_ids_file"].maybe(origin.request.token_ids_file,
                            [](const Archive& item, std::filesystem::path& path) {
                              std::string name = path;
                              item.text(name);
                              path = name;
                            });
  a["token_ids_digest"].text(job.token_ids_digest);
  a["compared"].list(study.presets, 1, kMostJobPresets,
                     [](const Archive& item, WrittenPreset& preset) { item.preset(preset); });
  record_choice(a["deployment"], study.deployment);
  record_options(a["options"], job);
}

void record_label(const Archive& a, JobPart& part) {
  record_job(a, part.job);
  a["index"].whole(part.index, 0, part.job.parts - 1);
}

void record_part(const Archive& a, JobPart& part) {
  record_label(a, part);
  RunInfo& run = part.run;
  a["device"].choice(run.device, kDeviceWords);
  a["device_name"].text(run.device_name);
  a["dtype"].choice(run.dtype, kDTypeWords);
  a["text_name"].text(run.text_name);
  a["notes"].texts(run.notes);
  record_results(a["results"], part.job.study.results);
  record_work(a["work"], part.job, part.work);
}

/// Gives `job` its outline, and then calls `record`.
Safetensors read_records(const std::filesystem::path& path, bool is_part, Job& job,
                         const RecordAll& record) {
  Safetensors content = read_safetensors(path);
  const std::optional<StudyParts> records = study_parts(content, path, kJobVersionKey);
  if (!records || content.metadata.contains(kPartKey) != is_part)
    throw InputError("{}: this is not {}", path.string(),
                     (is_part ? part_kind() : job_kind()).name);
  read_archive(
      *records, path,
      [&](const Capture& outline) { job.study.capture = std::make_shared<Capture>(outline); },
      record);
  return content;
}

std::string capture_name(int64_t document) { return fmt::format("capture.{}", document); }

void write_part(const Output& output, JobPart part, Backend& backend, const Progress& progress) {
  progress.step("Saving");
  Safetensors content{{},
                      {{kJobVersionKey, kJobVersion},
                       {kPartKey, fmt::format("{}/{}", part.index + 1, part.job.parts)}}};
  if (const auto* calibration = std::get_if<CalibrationPart>(&part.work)) {
    for (const auto& [document, capture] : calibration->captures) {
      const auto file = std::make_shared<std::string>(
          safetensors_bytes(stored_capture(capture, backend, progress)));
      content.tensors[capture_name(document)] =
          stored_tensor(DType::uint8, {std::ssize(*file)}, {*file, file});
    }
  }
  write_archive(
      output, std::move(content), *part.job.study.capture,
      [&](const Archive& a) { record_part(a, part); }, progress);
}

}  // namespace

FileKind job_kind() {
  return {"a job", [](const std::filesystem::path& path) {
            const auto metadata = read_safetensors(path).metadata;
            return metadata.contains(kJobVersionKey) && !metadata.contains(kPartKey);
          }};
}

Job read_job(const std::filesystem::path& path) {
  Job job;
  read_records(path, false, job, [&](const Archive& a) { record_job(a, job); });
  return job;
}

void write_job(const Output& output, Job job) {
  write_archive(output, {{}, {{kJobVersionKey, kJobVersion}}}, *job.study.capture,
                [&](const Archive& a) { record_job(a, job); }, {});
}

FileKind part_kind() {
  return {"a part of a job", [](const std::filesystem::path& path) {
            return read_safetensors(path).metadata.contains(kPartKey);
          }};
}

JobPart read_part(const std::filesystem::path& path, const Progress& progress) {
  JobPart part;
  const Safetensors content =
      read_records(path, true, part.job, [&](const Archive& a) { record_part(a, part); });
  if (auto* calibration = std::get_if<CalibrationPart>(&part.work)) {
    for (auto& [document, capture] : calibration->captures) {
      const auto stored = content.tensors.find(capture_name(document));
      if (stored == content.tensors.end())
        throw InputError("{}: the part lacks {}", path.string(), capture_name(document));
      capture = read_capture(stored->second.data(), path, progress);
      if (capture.shape.layers != part.job.shape().layers)
        throw InputError("{}: {} is of another model", path.string(), stored->first);
    }
  }
  return part;
}

JobPart read_part_label(const std::filesystem::path& path) {
  JobPart part;
  read_records(path, true, part.job, [&](const Archive& a) { record_label(a, part); });
  return part;
}

bool complete_part(const std::shared_ptr<Compute>& compute, const Job& job, int index,
                   const Output& output, const Progress& progress) {
  if (std::error_code absent; !output.is_stream() &&
                              std::filesystem::is_regular_file(output.path(), absent) &&
                              !std::filesystem::is_empty(output.path())) {
    const JobPart known = read_part_label(output.path());
    if (known.index == index && !difference_from(job, known.job)) return false;
  }
  write_part(output, run_part(compute, job, index, progress), *compute->backend(), progress);
  return true;
}

}  // namespace kvlens
