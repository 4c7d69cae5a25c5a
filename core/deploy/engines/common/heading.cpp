#include "core/deploy/engines/common/heading.h"

#include <fmt/core.h>

#include <sstream>
#include <utility>

#include "core/base/files.h"
#include "core/base/regex.h"
#include "core/base/text.h"
#include "core/plan/preset/yaml_patch.h"

namespace kvlens {
namespace {

/// Tells our notes from a comment that the user adds next to them.
constexpr std::string_view kNotePrefix = "#|";

/// A model's name must not break out of its comment.
std::string on_one_line(std::string_view text) {
  std::string line = printable(text);
  for (const char* line_break : {"\n", "\u0085", "\u2028", "\u2029"})
    line = replace_all(line, line_break, " ");
  return line;
}

/// 64-bit FNV-1a.
std::string checksum_of(std::string_view content) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : content) hash = (hash ^ byte) * 0x100000001b3;
  return fmt::format("checksum {:016x}", hash);
}

/// The rest of the text, and where the heading started. A comment that the user put in it stays.
std::pair<std::string, size_t> without_heading(const std::string& text) {
  // Scripts of version 0.1 have their one note without the prefix.
  static const Regex own_lines(
      R"((?m)^# Written by KV Lens.*\n(#   \S.*\n)?)"
      R"((# (For these types, build|No CUDA build).*\n(# .*\n){0,2}?(?<=(CPU|low)\.\n))?|^#\|.*\n)");
  std::string rest;
  size_t start = std::string::npos;
  size_t from = 0;
  for (const std::string_view own : own_lines.find_all(text)) {
    const size_t at = own.data() - text.data();
    if (own.starts_with(kExportMark)) start = std::min(start, at);
    if (start == std::string::npos) continue;
    rest.append(text, from, at - from);
    from = at + own.size();
  }
  return {rest.append(text, from), start};
}

std::string mark_line(const Plan& plan) {
  // {:?} keeps a name on its line.
  return fmt::format("{} from the preset {:?}, for a model of {} layers.\n", kExportMark, plan.name,
                     plan.layer_count);
}

/// `text` folded to a readable width, as lines of our notes.
std::string as_note(std::string_view text) {
  constexpr size_t kWidth = 100;
  std::string comment;
  std::string line(kNotePrefix);
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word; line += " " + word) {
    if (line.size() + word.size() >= kWidth) comment += std::exchange(line, kNotePrefix) + "\n";
  }
  return comment + line + "\n";
}

}  // namespace

std::string heading_of(const Plan& plan, const Export& prepared) {
  std::string heading = mark_line(plan) + "#   " + on_one_line(prepared.command) + "\n";
  if (!prepared.install.empty())
    heading += fmt::format("{} It needs: {}\n", kNotePrefix, on_one_line(prepared.install));
  for (const std::string& note : prepared.notes) heading += as_note(on_one_line(note));
  for (const ExportFile& file : prepared.files) {
    if (!file.is_listed()) continue;
    heading += fmt::format("{} {:?} has the {}.\n", kNotePrefix, file.path.filename().string(),
                           checksum_of(file.content));
  }
  return heading;
}

std::string with_heading(const std::string& text, const std::string& heading, bool is_needed) {
  auto [rest, start] = without_heading(text);
  if (start == std::string::npos && is_needed)
    start = text.starts_with("#!") ? text.find('\n') + 1 : 0;
  return start == std::string::npos ? text : rest.insert(start, heading);
}

std::string user_comments(const std::string& yaml) {
  std::string comments;
  std::istringstream lines(without_heading(yaml).first);
  for (std::string line; std::getline(lines, line);) comments += comment_in(line);
  return comments;
}

std::string sealed(const Plan& plan, const std::string& yaml) {
  return fmt::format("{}{} An export replaces this file only while the rest has the {}.\n{}",
                     mark_line(plan), kNotePrefix, checksum_of(yaml), yaml);
}

FileKind sealed_kind() {
  return {"one that an earlier export wrote, or was changed since",
          [](const std::filesystem::path& path) {
            const std::string text = read_text(path);
            const size_t rest = text.find('\n', text.find('\n') + 1) + 1;
            return heading_lists(text.substr(0, rest), text.substr(rest));
          }};
}

bool heading_lists(std::string_view config, std::string_view scales) {
  return config.find(checksum_of(scales)) != std::string_view::npos;
}

}  // namespace kvlens
