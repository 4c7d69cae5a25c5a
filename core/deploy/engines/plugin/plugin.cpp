#include "core/deploy/engines/plugin/plugin.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/deploy/engines/common/rounding_model.h"
#include "core/deploy/engines/common/server.h"
#include "core/deploy/engines/vllm/plugin_flags.h"
#include "core/deploy/engines/vllm/startup.h"
#include "core/deploy/engines/vllm/vllm.h"
#include "core/plan/preset/preset_library.h"

namespace kvlens::plugin {
namespace {

/// Advice considers these, and KV Lens's graded presets.
constexpr auto kUsualPresets =
    std::to_array<std::string_view>({"none", "fp8", "int8_per_token_head"});

/// It takes any mix of codecs, so these are only the built-ins, to advise and to fall back on.
std::vector<EngineSetting> built_in_settings(const Plan& /*plan*/,
                                             const ExportOptions& /*options*/) {
  std::vector<EngineSetting> all;
  for (const Preset& builtin : builtin_presets()) {
    if (std::ranges::count(all, builtin.codecs, &EngineSetting::codecs) > 0) continue;
    const bool is_usual =
        builtin.codecs.key.is_graded() || std::ranges::count(kUsualPresets, builtin.name) > 0;
    all.push_back({.name = builtin.name,
                   .codecs = builtin.codecs,
                   .can_skip_layers = true,
                   .use = is_usual ? EngineSetting::Use::usual : EngineSetting::Use::rare});
  }
  return all;
}

void check_server(const Server& server, const std::filesystem::path& plan, Export& result) {
  // An import leaves this one out of a deployment's flags.
  if (const ServerSetting* stages = server.find("pipeline-parallel-size")) {
    if (const std::string why = why_flags_refused({{stages->name, stages->text()}}); !why.empty())
      server.place(*stages).fail(why);
  }
  if (server.launch.image.empty() && server.file->format != launch::Format::dockerfile) return;
  result.notes.push_back(
      fmt::format("This server runs in a container. Install the plugin in its image, and mount {} "
                  "at the same path.",
                  plan.parent_path().string()));
}

std::vector<SettingChange> server_changes(const ExportJob& job, const Server* existing,
                                          Export& result) {
  const std::vector<ExportFile> files = plan_files(job);
  const std::filesystem::path plan = std::filesystem::absolute(files[0].path).lexically_normal();
  if (first_invalid_utf8(plan.string()) != std::string::npos)
    throw InputError("{}: a config cannot name this path, as it is not UTF-8", plan.string());
  if (existing != nullptr) check_server(*existing, plan, result);
  result.files.insert(result.files.end(), files.begin(), files.end());
  result.install = install_command();
  std::vector<SettingChange> changes = vllm::with_plugin(existing, plan);
  if (vllm::has_image_attention(job.plan, job.plan.layers.front().shape, {})) {
    changes.push_back({"language-model-only", {"true"}});
    result.notes.emplace_back(
        "The plugin does not support this model's attention to images, so the config has "
        "language-model-only. The server will take text alone.");
  }
  return changes;
}

const ServerSyntax& server_syntax() {
  static const ServerSyntax syntax = [] {
    ServerSyntax own = kVllm.syntax();
    own.changes = server_changes;
    return own;
  }();
  return syntax;
}

const RoundingModel kRounding{[](const Plan&, const LayerPlan&, const Deployment&) {
  return LayerRounding{.assumed =
                           "The plugin rounds nothing but the cache, and its prefill reads that "
                           "as decoding does."};
}};

}  // namespace
}  // namespace kvlens::plugin

const kvlens::Engine kvlens::kPlugin{
    .name = vllm::kPluginName,
    .title = "vLLM + KV Lens",
    .file_name = "kvlens-serve.yaml",
    .settings = plugin::built_in_settings,
    .why_unsupported =
        [](const Plan& plan, const LayerPlan& layer, const EngineSetting&,
           const ExportOptions& options) {
          return plugin::why_not_served(plan, layer, options.deployment);
        },
    .recognize = [](const YamlEntry& root,
                    std::string_view text) { return kVllm.recognize(root, text); },
    .check_name = [](const std::filesystem::path& path) { kVllm.check_name(path); },
    .syntax = plugin::server_syntax,
    .memory = &plugin::kMemory,
    .rounding = &plugin::kRounding,
    .speed = &plugin::kSpeed,
    .host = &kVllm};
