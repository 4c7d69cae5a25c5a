#include "core/deploy/engines/vllm/plugin_flags.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/preset_yaml.h"

namespace kvlens::vllm {
namespace additional {
namespace {

using Object = nlohmann::ordered_json;

constexpr const char* kWhole = "additional-config";
constexpr const char* kPlanKey = "kvlens_plan";
constexpr size_t kMostJsonBytes = 1 << 14;

bool is_member(const ServerSetting& setting) {
  return setting.name.starts_with(std::string(kWhole) + ".");
}

/// The one that gives all additional settings as JSON; null if there is none, or if dotted flags
/// replace it.
const ServerSetting* whole_in(const Server* server) {
  if (server == nullptr || std::ranges::any_of(server->settings, [](const ServerSetting& one) {
        return is_member(one) && one.source == ServerSetting::Source::flag;
      }))
    return nullptr;
  return server->find(kWhole);
}

/// Not an object if it cannot be read.
Object parsed(const ServerSetting& whole) {
  if (whole.doubt() > launch::Doubt::is_default || whole.text().size() > kMostJsonBytes) return {};
  return Object::parse(whole.text(), nullptr, false);
}

Object object_in(const Server& server, const ServerSetting& whole) {
  Object object = parsed(whole);
  if (!object.is_object())
    server.place(whole).fail(whole.entry.name + " is not a plain JSON object here");
  return object;
}

SettingChange plan_change(const Server* server, const std::string& path) {
  if (const ServerSetting* whole = whole_in(server)) {
    Object object = object_in(*server, *whole);
    object[kPlanKey] = path;
    return {kWhole, {object.dump()}};
  }
  const std::string name = setting_name(kPlanFlag);
  if (server == nullptr) return {name, {path}};
  for (const ServerSetting& one : server->settings) {
    if (is_member(one) && one.entry.is_inherited && one.name != name) {
      server->place(one).fail(
          "a flag here would replace the additional-config of the file that --config names; "
          "export to that file instead");
    }
  }
  return {name, {path}};
}

/// Nothing if the server names none.
std::optional<std::pair<YamlEntry, std::string>> plan_in(const Server& server) {
  if (const ServerSetting* whole = whole_in(&server)) {
    const Object object = object_in(server, *whole);
    const auto path = object.find(kPlanKey);
    if (path == object.end() || !path->is_string()) return std::nullopt;
    return std::pair(server.place(*whole), path->get<std::string>());
  }
  const ServerSetting* own = server.find(setting_name(kPlanFlag));
  if (own == nullptr) return std::nullopt;
  return std::pair(server.place(*own), own->text());
}

}  // namespace
}  // namespace additional

std::vector<SettingChange> with_plugin(const Server* existing, const std::string& plan_path) {
  return {{"kv-cache-dtype", {kPluginDtype}},
          {"attention-backend", {"KVLENS"}},
          additional::plan_change(existing, plan_path)};
}

std::vector<SettingChange> without_plugin(const Server* existing) {
  using namespace additional;
  std::vector<SettingChange> changes;
  if (existing == nullptr) return changes;
  if (existing->value_or("attention-backend", "").text() == kPluginDtype)
    changes.push_back({"attention-backend", {}});
  // The plan's dotted spelling is a cache setting, which goes unless an export sets it.
  const ServerSetting* whole = whole_in(existing);
  Object object = whole != nullptr ? parsed(*whole) : Object();
  if (!object.is_object() || object.erase(kPlanKey) == 0) return changes;
  changes.push_back({kWhole, {}});
  if (!object.empty()) changes.back().values = {object.dump()};
  return changes;
}

void read_plugin_plan(const ImportJob& job, const Server& server) {
  namespace fs = std::filesystem;
  const auto named = additional::plan_in(server);
  if (!named) {
    server.value_or("kv-cache-dtype", "")
        .fail("the dtype kvlens needs a plan, but additional-config has no kvlens_plan");
  }
  const YamlEntry& at = named->first;
  const fs::path given = named->second;
  // A copy of the folder, or a container's mount, has the plan beside the config.
  std::error_code ignored;
  fs::path path = job.beside(given.string());
  if (!fs::is_regular_file(path, ignored)) path = job.beside(given.filename().string());
  if (!fs::is_regular_file(path, ignored)) {
    at.fail(fmt::format("the plugin's plan, {}, is not on this machine; copy it beside this file",
                        given.string()));
  }
  job.preset() = parse_preset(read_text(path), path, builtin_presets(job.shape), nullptr,
                              FitFiles::beside_origin);
  job.preset().target = kPluginName;
  job.result.names_plan = true;
  job.result.lines.codec = job.result.lines.calibration = {at.line, at.line};
  // The other flags also serve to size other presets, in vLLM alone.
  if (job.result.server) job.result.server->flags.erase("attention-backend");
}

}  // namespace kvlens::vllm
