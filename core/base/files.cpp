#include "core/base/files.h"

#include <algorithm>
#include <cstdio>
#include <system_error>

#include "core/base/error.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxTextBytes = size_t{256} << 20;

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

File open_file(const fs::path& path, const char* mode, const fs::path& shown_as) {
  if (std::error_code ignored; fs::is_directory(shown_as, ignored)) {
    throw InputError("{}: this is a folder, not a file", shown_as.string());
  }
  File file(std::fopen(path.c_str(), mode), &std::fclose);
  if (!file) throw InputError("{}: {}", shown_as.string(), last_error());
  return file;
}

TextStart read_text_start(const fs::path& path, size_t bytes) {
  bytes = std::min(bytes, kMaxTextBytes);
  const File file = open_file(path, "rbe", path);
  std::string text;
  std::string block(size_t{1} << 16, '\0');
  while (const size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    text.append(block, 0, count);
    // No text has the zeros of the version that follows.
    if (text.starts_with("GGUF") && text.find('\0') < 8)
      throw InputError("{}: this is a GGUF model, not a text file; give it as the model",
                       path.string());
    if (text.size() > bytes) break;
  }
  if (std::ferror(file.get()) != 0) throw InputError("{}: {}", path.string(), last_error());
  const bool is_cut = text.size() > bytes;
  text.resize(utf8_start(text, bytes).size());

  const size_t invalid = std::min(first_invalid_utf8(text), text.find('\0'));
  if (invalid != std::string::npos) {
    throw InputError("{}:{}: this is not UTF-8 text; save the file as UTF-8", path.string(),
                     1 + std::ranges::count(std::string_view(text).substr(0, invalid), '\n'));
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return {replace_all(replace_all(text, "\r\n", "\n"), "\r", "\n"), is_cut};
}

std::string read_text(const fs::path& path) {
  TextStart start = read_text_start(path, kMaxTextBytes);
  if (start.is_cut) {
    throw InputError("{}: this text file is larger than the limit of {} MiB", path.string(),
                     kMaxTextBytes >> 20);
  }
  return std::move(start.text);
}

std::string read_start(const fs::path& path, size_t count) {
  std::string start(count, '\0');
  start.resize(std::fread(start.data(), 1, count, open_file(path, "rbe", path).get()));
  return start;
}

std::string ending_of(const fs::path& path) { return lower_case(path.extension().string()); }

}  // namespace kvlens
