#pragma once

// Work on a model that is split by document, so that its parts can run on several GPUs or machines.

#include <variant>

#include "core/workbench/calibration_part.h"
#include "core/workbench/requests.h"

namespace kvlens {

constexpr int kMostParts = 4096;
constexpr size_t kMostJobPresets = 256;

enum class JobKind { evaluate, needle, replies, sensitivity, calibrate };
/// Their commands.
inline constexpr auto kJobNames =
    std::to_array<std::string_view>({"evaluate", "needle", "replies", "sensitivity", "calibrate"});
constexpr std::string_view name_of(JobKind kind) { return kJobNames[static_cast<size_t>(kind)]; }

/// All that its parts depend on. It holds the texts and the presets themselves, so an edit of their
/// files cannot reach a part that is still in a queue.
struct Job {
  JobKind kind{};
  Study study{};  ///< the model's outline, the origin, the presets and the deployment
  int parts = 1;
  std::string token_ids_digest{};  ///< if the corpus is a file of those

  NeedleGrid grid{};  ///< with no lengths, they double up to the origin's tokens
  std::optional<int> prompts{};
  std::optional<int> reply_tokens{};
  CalibrationFiles calibration_files{};

  const ModelShape& shape() const { return study.capture->shape; }
  const Origin& origin() const { return study.origin.value(); }
  std::vector<ResolvedPreset> presets() const;
};

/// Finds, downloads and checks the model, and reads the text. The job has no presets yet.
Job job_for(JobKind kind, const ModelRequest& request, const Progress& progress);

/// What `other` has in place of `job`'s, as in "another model (gpt2, not SmolLM2)". Nothing if the
/// two are the same job, wherever their files lie.
std::optional<std::string> difference_from(const Job& job, const Job& other);

/// One shard's work. The alternatives are in the order of `JobKind`.
using PartWork =
    std::variant<QualityPart, NeedlePart, RepliesPart, SensitivityPart, CalibrationPart>;

struct JobPart {
  Job job;
  int index = 0;  ///< from 0
  RunInfo run{};
  PartWork work{};
};

/// Throws `InputError` if the model or the token ids have changed since the job was made.
JobPart run_part(const std::shared_ptr<Compute>& compute, const Job& job, int index,
                 const Progress& progress);

}  // namespace kvlens
