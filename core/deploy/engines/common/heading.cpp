#include "core/deploy/engines/common/heading.h"

#include <fmt/core.h>

#include <sstream>
#include <utility>

#include "core/base/regex.h"
#include "core/plan/preset/yaml_patch.h"

namespace kvlens {
namespace {

/// Tells our notes from a comment that the user adds next to them.
constexpr std::string_view kNotePrefix = "#|";

/// 64-bit FNV-1a.
std::string checksum_of(std::string_view content) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : content) hash = (hash ^ byte) * 0x100000001b3;
  return fmt::format("checksum {:016x}", hash);
}

}  // namespace

std::string mark_line(const Plan& plan) {
  // {:?} keeps a name on its line.
  return fmt::format("{} from the preset {:?}, for a model of {} layers.\n", kExportMark, plan.name,
                     plan.layer_count);
}

std::string as_comment(std::string_view text, std::string_view prefix) {
  constexpr size_t kWidth = 100;
  std::string comment;
  std::string line(prefix);
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word; line += " " + word) {
    if (line.size() + word.size() >= kWidth) comment += std::exchange(line, prefix) + "\n";
  }
  return comment + line + "\n";
}

std::string heading_of(const Plan& plan, const Export& prepared) {
  std::string heading = mark_line(plan) + "#   " + prepared.command + "\n";
  for (const std::string& note : prepared.notes) heading += as_comment(note, kNotePrefix);
  for (const ExportFile& file : prepared.files) {
    if (file.config_of != nullptr) continue;
    heading += fmt::format("{} {:?} has the {}.\n", kNotePrefix, file.path.filename().string(),
                           checksum_of(file.content));
  }
  return heading;
}

std::string user_comments(const std::string& yaml) {
  static const Regex command(R"(#   \S.*\b(MODEL|FILE)\b)");
  std::string comments;
  std::istringstream lines(yaml);
  bool in_heading = false;
  bool follows_mark = false;
  for (std::string line; std::getline(lines, line);) {
    const bool is_mark = line.starts_with(kExportMark);
    in_heading = is_mark || (in_heading && line.starts_with('#'));
    const bool is_ours = is_mark || (in_heading && line.starts_with(kNotePrefix)) ||
                         (follows_mark && command.matches_start(line));
    if (!is_ours) comments += comment_in(line);
    follows_mark = is_mark;
  }
  return comments;
}

bool heading_lists(std::string_view config, std::string_view scales) {
  return config.find(checksum_of(scales)) != std::string_view::npos;
}

}  // namespace kvlens
