#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/output.h"
#include "core/plan/preset/plan.h"
#include "core/plan/preset/source_file.h"

namespace kvlens {

/// The two ways in which FastDeploy has named and stored its scales.
enum class ScaleConvention { activation_scale, activation_quanter };

constexpr int kMaxRanks = 256;

struct ExportOptions {
  bool vllm_fork = false;
  ScaleConvention convention = ScaleConvention::activation_scale;
  int tensor_parallel = 1;  ///< for the engines whose scales are listed by rank
  /// The file that the preset was imported from. An export in its format keeps its other settings.
  std::optional<SourceFile> source{};
  std::optional<SourceFile> replaced{};  ///< what lies at the output already; likewise
  bool previews = false;  ///< no name has been chosen yet, so the engine may suggest one

  bool operator==(const ExportOptions&) const = default;
};

/// One setting of an engine, and the codecs that it gives a layer.
struct Offer {
  std::string setting;  ///< as the engine spells it
  BySide<Codec> codecs;
  bool skips = false;  ///< whether some layers can stay unquantized beside it
  /// Offers of one family can be mixed from layer to layer; those of family 0 cannot.
  int family = 0;
  bool shares_scales = false;      ///< between keys and values
  std::optional<Codec> becomes{};  ///< on both sides, where the tool is there to supply the scales
};

struct ExportFile {
  std::filesystem::path path;
  std::string content;
};

/// All that an export consists of.
struct Export {
  std::vector<ExportFile> files;
  std::string command{};             ///< that serves it, with MODEL for the model
  std::vector<std::string> notes{};  ///< what else the engine needs, or does
};

/// A plan that an engine can serve with `offer`, and where it goes.
struct ExportJob {
  const Plan& plan;
  const Offer& offer;
  const ExportOptions& options;
  std::filesystem::path output;
};

/// All that is known of one engine. Export, warnings and the search for a near plan all ask this.
struct Engine {
  std::string_view name;  ///< as `--to` takes it
  std::string_view title;
  std::string_view file_name;  ///< a suggestion
  /// What it can do on this model. Where that is too much to list, what is near the plan.
  std::vector<Offer> (*offers)(const Plan&, const ExportOptions&);
  /// Why a layer cannot have an offer; empty if it can.
  std::string (*objection)(const Plan&, const LayerPlan&, const Offer&, const ExportOptions&);
  /// Throws `InputError` for a path that the engine would not read.
  Export (*write)(const ExportJob&);
};

extern const Engine kVllm, kLlmCompressor, kFastDeploy, kLlamaCpp, kTransformers, kKvTuner, kSglang,
    kTensorRtLlm;

std::span<const Engine* const> engines();
const Engine* find_engine(std::string_view name);

// For the engines' own use.

/// The comment that starts each file that can hold one. It marks the file as ours.
constexpr std::string_view kExportMark = "# Written by KV Lens";
std::string heading_of(const Plan& plan);
/// Each line of `text` as a comment, folded to a readable width.
std::string as_comment(std::string_view text);

BySide<Codec> on_both_sides(std::string_view codec_name);
/// The layer's saved scales; null if it has none.
const Fit* saved_fit(const LayerPlan& layer, Side side);
/// An FP8 engine takes its scales from a checkpoint that has some, and else uses 1.
Codec served_fp8(const Plan& plan);
/// Why an engine that reads only a checkpoint's scales cannot use this layer's; empty if it can.
std::string foreign_scales(const LayerPlan& layer);
/// Engines quantize MLA's latent and its RoPE key with one static scale, the keys'.
bool has_two_mla_scales(const LayerPlan& layer);
constexpr const char* kTwoMlaScales =
    "the engine gives MLA's RoPE key the latent's scale, and this plan does not";
/// Such an engine reads nothing else.
void require_yaml_name(const ExportJob& job, std::string_view engine);

}  // namespace kvlens
