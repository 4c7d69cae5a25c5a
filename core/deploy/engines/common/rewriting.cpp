#include "core/deploy/engines/common/rewriting.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/base/text.h"
#include "core/deploy/engines/common/flags.h"
#include "core/deploy/engines/common/heading.h"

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

}  // namespace

const SourceFile* file_to_keep(const ExportOptions& options, const Engine& engine) {
  if (options.replaced) return &*options.replaced;
  return options.source && options.source->format == engine.name ? &*options.source : nullptr;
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
  std::string text = comments_for(plan, prepared, kept);
  if (const std::optional<YamlEntry> root = settings_in(kept); root && root->node.IsMap()) {
    for (const YamlEntry& flag : root->last_members()) {
      if (std::ranges::count(replaced, flag_name(flag)) > 0) continue;
      YAML::Emitter out;
      write_as_read(out << YAML::BeginMap << flag.spelling, flag);
      text += std::string((out << YAML::EndMap).c_str()) + "\n";
    }
  }
  return text + own;
}

}  // namespace kvlens
