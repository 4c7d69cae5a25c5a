#include "core/model/corpus/text_files.h"

#include <algorithm>
#include <array>

#include "core/base/embedded.h"
#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/model/corpus/records.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLeastBytes = 4 << 20;
constexpr size_t kLeastBytesOfAFile = 256 << 10;
/// For the judged, searched and fitted parts together, with JSON's keys and escapes.
constexpr int64_t kBytesPerToken = 128;
constexpr size_t kMostFiles = 4096;

constexpr auto kPackedEndings = std::to_array<std::string_view>(
    {".gz", ".zst", ".bz2", ".xz", ".zip", ".parquet", ".arrow", ".xlsx"});

bool is_packed(const fs::path& file) {
  return std::ranges::count(kPackedEndings, ending_of(file)) > 0;
}

bool is_json_lines(const fs::path& file) {
  return ending_of(file) == ".jsonl" || ending_of(file) == ".ndjson";
}

/// In the order of their names, without hidden ones and READMEs.
Paths files_under(const fs::path& folder) {
  Paths files;
  for (auto entry =
           fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied);
       entry != fs::end(entry); ++entry) {
    const std::string name = lower_case(entry->path().filename().string());
    std::error_code ignored;
    if (name.starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file(ignored) && !name.starts_with("readme")) {
      files.push_back(entry->path());
    }
  }
  std::ranges::sort(files);
  return files;
}

TextFile read_one(const fs::path& path, std::string name, size_t bytes) {
  if (is_packed(path))
    throw InputError("{}: this is not text; unpack it, or save it as JSON Lines", path.string());
  auto [content, is_cut] = read_text_start(path, bytes);
  if (trimmed(content).empty()) throw InputError("{}: the text is empty", path.string());
  return {std::move(name), std::move(content), is_cut};
}

/// A dataset's folder also has files about the data, and perhaps pictures.
void read_folder(const fs::path& folder, size_t bytes, ReadTexts& to) {
  const Paths paths = files_under(folder);
  const size_t before = to.files.size();
  const size_t each = std::max(bytes / std::max<size_t>(paths.size(), 1), kLeastBytesOfAFile);
  std::vector<std::string> skipped;
  size_t total = 0;
  for (const fs::path& path : paths) {
    if (total >= bytes || to.files.size() - before == kMostFiles) {
      to.files.back().is_cut = true;
      break;
    }
    try {
      TextFile file = read_one(path, path.lexically_relative(folder), each);
      if (ending_of(path) == ".json" && !starts_with_record(file.content))
        throw InputError("{}: it has no chats or texts", path.string());
      total += to.files.emplace_back(std::move(file)).content.size();
    } catch (const InputError& error) {
      if (is_json_lines(path) && fs::file_size(path) > 0) throw;
      skipped.emplace_back(error.what());
    }
  }
  if (to.files.size() == before) {
    throw InputError("{}: this folder has no text or JSON Lines files{}", folder.string(),
                     skipped.empty() ? "" : ". " + skipped.front());
  }
  if (skipped.empty()) return;
  to.notes.push_back(fmt::format(
      "Skipped {}{}.", skipped.size() > 1 ? fmt::format("{} files, such as ", skipped.size()) : "",
      skipped.front()));
}

}  // namespace

ReadTexts read_texts(const Paths& paths, std::optional<int64_t> tokens) {
  const size_t bytes = std::max<size_t>(kLeastBytes, kBytesPerToken * tokens.value_or(0));
  ReadTexts read;
  for (const fs::path& path : paths) {
    if (std::error_code ignored; fs::is_directory(path, ignored)) {
      read_folder(path, bytes, read);
      continue;
    }
    read.files.push_back(read_one(path, path.filename(), bytes));
    if (ending_of(path) == ".csv" || ending_of(path) == ".tsv") {
      read.notes.push_back(
          fmt::format("{} was read as one plain text, with its commas and quotes. To read a column "
                      "as documents, save it as JSON Lines.",
                      read.files.back().name));
    }
  }
  return read;
}

std::string name_of(std::span<const TextFile> files) {
  if (files.empty()) return kSampleName;
  if (files.size() == 1) return files[0].name;
  return fmt::format(
      "{} and {}", files[0].name,
      files.size() == 2 ? files[1].name : fmt::format("{} more files", files.size() - 1));
}

bool holds_texts(const fs::path& path) try {
  if (fs::is_directory(path)) return std::ranges::any_of(files_under(path), holds_texts);
  const std::string ending = ending_of(path);
  return is_json_lines(path) || ending == ".md" || ending == ".txt" ||
         (ending == ".json" && starts_with_record(read_text_start(path, kLeastBytes).text));
} catch (const InputError&) {
  return false;
}

std::string_view sample_text() { return embedded_text("resources/sample.txt"); }
std::string_view anthology_text() { return embedded_text("resources/anthology.txt"); }

}  // namespace kvlens
