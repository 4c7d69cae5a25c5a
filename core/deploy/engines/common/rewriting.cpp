#include "core/deploy/engines/common/rewriting.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/base/text.h"
#include "core/deploy/engines/common/flags.h"
#include "core/deploy/engines/common/heading.h"
#include "core/deploy/engines/common/server_syntax.h"
#include "core/deploy/launch/splices.h"

namespace kvlens {
namespace {

void check_rewritable(const YamlEntry& entry) {
  static const Regex known_tag(R"([?!]?\z|tag:yaml.org,2002:(?!binary|set)|!\w*Modifier\z)");
  if (!known_tag.matches_start(printable(entry.node.Tag())))
    entry.fail(fmt::format("the tag {} would be lost, so KV Lens cannot rewrite this file",
                           entry.node.Tag()));
  // yaml-cpp misreads two rare escapes, \_ and \N.
  if (first_invalid_utf8(entry.node.Scalar()) != std::string::npos)
    entry.fail("an escape in this value would be lost; type the character itself");
  if (entry.node.IsSequence()) std::ranges::for_each(entry.items(), check_rewritable);
  if (!entry.node.IsMap()) return;
  std::map<std::string, std::string> spellings;
  for (const YamlEntry& member : entry.members()) {
    if (member.key.empty())
      member.fail("this key is not a plain name, so KV Lens cannot rewrite this file");
    if (const std::string& first = spellings.emplace(member.key, member.spelling).first->second;
        first != member.spelling) {
      member.fail(fmt::format("'{}' and '{}' differ only in case, so KV Lens cannot keep both",
                              first, member.spelling));
    }
    check_rewritable(member);
  }
}

launch::Launch flags_in(const std::string& text, const std::string& path) {
  return launch::read_launches(path, text, launch::Format::config).at(0);
}

/// `text` with the flag as `own` has it, or without it.
std::string with_flag(std::string text, const std::string& path, std::string_view name,
                      const std::string& own) {
  const auto last_in = [&](const launch::Launch& config) {
    std::shared_ptr<const launch::Entry> found;
    for (const auto& key : config.keys)
      found = setting_name(lower_case(key->name)) == name ? key : found;
    return found;
  };
  const launch::Launch config = flags_in(text, path);
  const auto old = last_in(config);
  const auto wanted = last_in(flags_in(own, path));
  if (!wanted && !old) return text;
  std::optional<std::string> edited;
  if (!wanted) {
    edited = without(text, old->places);
  } else if (const std::string value =
                 own.substr(wanted->written.begin, wanted->written.end - wanted->written.begin);
             old) {
    edited = launch::replaced(text, old->written, (old->values.empty() ? " " : "") + value);
  } else if (config.key_slots.contains("")) {
    edited = with_entry(text, config.key_slots.at(""), wanted->name, value);
  }
  if (!edited)
    throw InputError("{}: put the value of {} on one line, so that KV Lens can edit it", path,
                     name);
  return *edited;
}

std::string other_flags(const SourceFile& file, std::span<const std::string_view> replaced) {
  YAML::Emitter out;
  out << YAML::BeginMap;
  for (const YamlEntry& flag : YamlEntry::parse(file.text, file.path).last_members()) {
    if (std::ranges::count(replaced, flag_name(flag)) == 0)
      write_as_read(out << flag.spelling, flag);
  }
  return out.c_str();
}

}  // namespace

bool is_source(const ExportOptions& options, const std::filesystem::path& path) {
  std::error_code ignored;
  return options.source && std::filesystem::equivalent(options.source->path, path, ignored);
}

const SourceFile* file_to_keep(const ExportOptions& options, const Engine& engine) {
  if (options.replaced) return &*options.replaced;
  return options.source && options.source->format == engine.server().name ? &*options.source
                                                                          : nullptr;
}

std::optional<SourceFile> existing_companion(const ExportJob& job, const Engine& engine,
                                             const std::filesystem::path& path) {
  return job.read_companion ? job.read_companion(engine, path) : std::nullopt;
}

std::optional<YamlEntry> settings_in(const SourceFile* file) {
  if (file == nullptr) return std::nullopt;
  YamlEntry root = YamlEntry::parse(file->text, file->path);
  check_rewritable(root);
  return root;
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
    std::set<std::string> quoted_keys;  // "1" and "no" must not become a number and a flag
    for (const auto& member : entry.node) {
      if (member.first.Tag() == "!") quoted_keys.insert(member.first.Scalar());
    }
    for (const YamlEntry& member : entry.last_members()) {
      if (quoted_keys.contains(member.spelling))
        write_text(out, member.spelling);
      else
        out << member.spelling;
      write_as_read(out, member);
    }
    out << YAML::EndMap;
  }
}

std::string comments_for(const Plan& plan, const Export& prepared, const SourceFile* kept) {
  const std::string comments = kept != nullptr ? user_comments(kept->text) : "";
  return heading_of(plan, prepared) + (comments.empty() ? "" : "\n" + comments);
}

std::string flag_file(const Plan& plan, const Export& prepared, const SourceFile* kept,
                      std::span<const std::string_view> replaced, const std::string& own) {
  const std::string heading = heading_of(plan, prepared);
  if (kept == nullptr) return heading + own;
  std::string text = kept->text;
  for (const std::string_view name : replaced) text = with_flag(text, kept->path, name, own);
  if (other_flags({kept->path, text}, replaced) != other_flags(*kept, replaced))
    throw InputError("{}: KV Lens found no way to edit this file that keeps its other settings",
                     kept->path);
  return with_heading(text, heading, prepared.files.size() > 1);
}

}  // namespace kvlens
