#include "core/workbench/parts/merge.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "core/workbench/deploying.h"
#include "core/workbench/parts/job_folder.h"
#include "core/workbench/parts/part_file.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

/// The device sets some defaults, and a KL's dtype.
std::optional<std::string> part_difference(const JobPart& part, const JobPart& other) {
  if (auto difference = difference_from(part.job, other.job))
    return "is of another job, with " + *difference;
  if (part.run.device == other.run.device && part.run.dtype == other.run.dtype) return std::nullopt;
  return fmt::format("ran in {} on {}, and the others in {} on {}", name_of(other.run.dtype),
                     other.run.device_name, name_of(part.run.dtype), part.run.device_name);
}

/// The job is that of most of the parts, if there is one (Boyer and Moore's majority vote).
size_t leader_of(std::span<const JobPart> parts) {
  size_t leader = 0;
  int lead = 0;
  for (size_t i = parts.size(); i-- > 0;) {
    if (lead == 0) leader = i;
    lead += part_difference(parts[leader], parts[i]) ? -1 : 1;
  }
  return lead > 0 ? leader : 0;
}

/// Their places, by index.
std::vector<size_t> checked_order(std::span<const JobPart> parts, const Paths& files) {
  const JobPart& leader = parts[leader_of(parts)];
  const int count = leader.job.parts;
  std::vector<std::string> problems;
  std::vector<size_t> order(count, parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    const int index = parts[i].index;
    if (const auto difference = part_difference(leader, parts[i])) {
      problems.push_back(fmt::format("{} {}.", files[i].string(), *difference));
    } else if (order[index] < parts.size()) {
      problems.push_back(fmt::format("Part {} is repeated, in {} and in {}.", index + 1,
                                     files[order[index]].string(), files[i].string()));
    } else {
      order[index] = i;
    }
  }
  std::vector<int> missing;
  for (int index = 0; index < count; ++index) {
    if (order[index] == parts.size()) missing.push_back(index);
  }
  if (!missing.empty()) {
    problems.push_back(
        fmt::format("Of {} parts, {} {} missing. Run the same command again to do only those.",
                    count, part_list(missing), missing.size() == 1 ? "is" : "are"));
  }
  if (!problems.empty())
    throw InputError("the parts cannot be merged:\n{}", joined(problems, "\n"));
  return order;
}

/// False if an item is there twice.
template <typename Item>
bool take_items(std::map<int64_t, Item>& items, std::map<int64_t, Item>& more) {
  items.merge(more);
  return more.empty();
}

// Each is false if the two parts do not cut the job alike, as those of two versions may not.

bool add_work(QualityPart& sum, QualityPart& part) {
  Baseline& layout = sum.layout;
  layout.bytes_of = [first = std::move(layout.bytes_of),
                     second = std::move(part.layout.bytes_of)](int64_t id) {
    const std::string bytes = second(id);
    return bytes.empty() ? first(id) : bytes;
  };
  return layout.ids == part.layout.ids && layout.window_starts == part.layout.window_starts &&
         take_items(sum.windows, part.windows);
}

bool add_work(NeedlePart& sum, NeedlePart& part) {
  return sum.result.haystack.grid == part.result.haystack.grid &&
         take_items(sum.trials, part.trials);
}

bool add_work(RepliesPart& sum, RepliesPart& part) {
  return std::ranges::equal(sum.result.prompts, part.result.prompts, {}, &Prompt::ids,
                            &Prompt::ids) &&
         take_items(sum.replies, part.replies);
}

bool add_work(SensitivityPart& sum, const SensitivityPart& part) {
  sum.add(part);
  return sum.uncorrected.front().scored_tokens == part.uncorrected.front().scored_tokens;
}

bool add_work(CalibrationPart& sum, CalibrationPart& part) {
  return sum.texts == part.texts && take_items(sum.captures, part.captures);
}

void check_count(size_t found, size_t wanted) {
  if (found != wanted)
    throw InputError("the parts hold {} of the job's {} items; run them all again", found, wanted);
}

using JobResult = decltype(MergedJob::result);

JobResult result_of(const QualityPart& whole, const Job& /*job*/, const Progress& /*progress*/) {
  check_count(whole.windows.size(), whole.layout.window_starts.size());
  return qualities_of(whole, baseline_of(whole));
}

JobResult result_of(const NeedlePart& whole, const Job& /*job*/, const Progress& /*progress*/) {
  check_count(whole.trials.size(), whole.result.haystack.trials.size());
  return needles_of(whole);
}

JobResult result_of(const RepliesPart& whole, const Job& /*job*/, const Progress& /*progress*/) {
  check_count(whole.replies.size(), whole.result.prompts.size());
  return replies_of(whole);
}

JobResult result_of(const SensitivityPart& whole, const Job& /*job*/,
                    const Progress& /*progress*/) {
  return sensitivities_of(whole);
}

JobResult result_of(const CalibrationPart& whole, const Job& job, const Progress& progress) {
  size_t documents = 0;
  for (const CalibrationPart::Text& text : whole.texts) documents += text.documents;
  check_count(whole.captures.size(), documents);
  return Calibrated{
      calibrated(job.study.presets.front().preset, texts_of(whole), *make_cpu_backend(),
                 job.study.deployment.sizes.context.value_or(job.shape().context), progress),
      whole.notes};
}

void add_result(Study& study, const std::vector<SharedQuality>& qualities) {
  for (size_t i = 0; i < qualities.size(); ++i)
    study.results.add(study.presets[i].preset, qualities[i]);
  study.view = "quality";
}

void add_result(Study& study, const NeedleResult& needles) {
  study.results.needles =
      std::make_shared<Compared<NeedleResult>>(Compared<NeedleResult>{study.compared(), needles});
  study.view = "quality";
}

void add_result(Study& study, const Replies& replies) {
  study.results.replies =
      std::make_shared<Compared<Replies>>(Compared<Replies>{study.compared(), replies});
  study.view = "replies";
}

void add_result(Study& study, const std::vector<PlanSensitivity>& all) {
  for (size_t i = 0; i < all.size(); ++i) {
    if (const std::optional<Analysis> errors = study.results.analysis_of(all[i].plan))
      study.results.add(study.presets[i].preset, with_kl(*errors, all[i]));
  }
  study.view = "error";
  study.selection = study.selection.with(Metric::key_kl);
}

void add_result(Study& study, const Calibrated& fitted) {
  study.presets = {written_out(fitted.preset)};
  study.view = "serving";
}

}  // namespace

Study MergedJob::study() const {
  check_fits_a_study(job);
  Study study = job.study;
  study.selection = first_selection(*study.capture);
  const Engine* engine = study.deployed().target.engine;
  study.engine = engine != nullptr ? engine : &usual_engine(job.shape());
  std::visit([&](const auto& own) { add_result(study, own); }, result);
  return study;
}

void check_fits_a_study(const Job& job) {
  if (std::ssize(job.study.presets) > kMaxCompared)
    throw InputError("a study holds at most {} presets, but this job has {}", kMaxCompared,
                     job.study.presets.size());
}

MergedJob merge_parts(const Paths& paths, const Progress& progress) {
  const MappedFileWatch watch;
  const Paths files = part_files(paths);
  if (files.empty())
    throw InputError("{}: this folder has no finished part (*{})", paths.front().string(),
                     kPartEnding);
  std::vector<JobPart> parts;
  for (const fs::path& file : files) {
    const Progress step =
        progress.within("Reading the parts", std::ssize(parts), std::ssize(files));
    step.step({});
    parts.push_back(read_part(file, step));
  }
  const std::vector<size_t> order = checked_order(parts, files);
  JobPart& first = parts[order.front()];
  MergedJob merged = std::visit(
      [&]<typename Work>(Work& sum) {
        for (const size_t i : std::span(order).subspan(1)) {
          if (add_work(sum, std::get<Work>(parts[i].work))) continue;
          throw InputError("{} and {} do not split the job alike; run both with one KV Lens",
                           files[order.front()].string(), files[i].string());
        }
        return MergedJob{first.job, first.run, result_of(sum, first.job, progress)};
      },
      first.work);
  watch.check();
  return merged;
}

}  // namespace kvlens
