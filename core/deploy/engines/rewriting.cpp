#include "core/deploy/engines/rewriting.h"

#include <algorithm>
#include <sstream>

#include "core/base/text.h"
#include "core/plan/preset/yaml_patch.h"

namespace kvlens {

const SourceFile* file_to_keep(const ExportOptions& options, const Engine& engine) {
  if (options.replaced) return &*options.replaced;
  return options.source && options.source->format == engine.name ? &*options.source : nullptr;
}

std::optional<YamlEntry> settings_in(const SourceFile* file) {
  try {
    if (file == nullptr) return std::nullopt;
    const YamlEntry root = YamlEntry::parse(file->text, file->path);
    return root.node.IsScalar() || root.find("kvlens") ? std::nullopt : std::optional(root);
  } catch (const YamlError&) {  // so it holds no settings, and the person has chosen to replace it
    return std::nullopt;
  }
}

void write_as_read(YAML::Emitter& out, const YamlEntry& entry) {
  if (entry.node.IsNull()) {
    out << YAML::Null;
  } else if (entry.is_one_value()) {
    if (entry.node.Tag() == "!" || entry.node.Tag().ends_with(":str")) out << YAML::DoubleQuoted;
    out << (entry.node.IsScalar() ? entry.node.Scalar() : entry.text());
  } else if (entry.node.IsSequence()) {
    const std::vector<YamlEntry> items = entry.items();
    if (std::ranges::all_of(items, &YamlEntry::is_one_value)) out << YAML::Flow;
    out << YAML::BeginSeq;
    for (const YamlEntry& item : items) write_as_read(out, item);
    out << YAML::EndSeq;
  } else {
    if (entry.node.size() == 0) out << YAML::Flow;
    out << YAML::BeginMap;
    for (const YamlEntry& member : entry.last_members())
      write_as_read(out << member.spelling, member);
    out << YAML::EndMap;
  }
}

std::string comments_in(const SourceFile* file) {
  std::string comments;
  std::istringstream lines(settings_in(file) ? file->text : "");
  // An export's own comments run from its mark to the first line that is none.
  bool ours = false;
  for (std::string line; std::getline(lines, line);) {
    ours = line.starts_with(kExportMark) || (ours && line.starts_with('#'));
    if (!ours) comments += comment_in(" " + line);
  }
  return comments.empty() ? "" : "\n" + comments;
}

std::string flag_file(const ExportJob& job, const SourceFile* kept, const Export& prepared,
                      std::span<const std::string_view> replaced, const std::string& own) {
  std::string text = heading_of(job.plan) + "#   " + prepared.command + "\n";
  for (const std::string& note : prepared.notes) text += as_comment(note);
  text += comments_in(kept);
  if (const std::optional<YamlEntry> root = settings_in(kept); root && root->node.IsMap()) {
    for (const YamlEntry& flag : root->last_members()) {
      if (std::ranges::count(replaced, replace_all(flag.key, "_", "-")) > 0) continue;
      YAML::Emitter out;
      write_as_read(out << YAML::BeginMap << flag.spelling, flag);
      text += std::string((out << YAML::EndMap).c_str()) + "\n";
    }
  }
  return text + own;
}

}  // namespace kvlens
