#include "core/model/weights/model_names.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/base/regex.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

constexpr std::string_view kGgufEnding = ".gguf";

std::string_view last_part(std::string_view path) { return path.substr(path.rfind('/') + 1); }

/// The first match; empty if there is none, or if the text is not UTF-8.
std::string_view first_match(const Regex& pattern, std::string_view text) {
  if (first_invalid_utf8(text) != std::string_view::npos) return {};
  const std::vector<std::string_view> all = pattern.find_all(text);
  return all.empty() ? std::string_view() : all[0];
}

/// As "-00002-of-00003.gguf", or only the ending.
std::string_view split_suffix(std::string_view file) {
  static const Regex suffix(R"((?i)(-[0-9]{5}-of-[0-9]{5})?\.gguf\z)");
  return first_match(suffix, file);
}

/// The first model whose path has `tag` after one of `separators`, or at its start.
std::optional<std::string> first_with_tag(std::span<const std::string> files, std::string_view tag,
                                          std::string_view separators = "-./") {
  const std::string word = lower_case(tag);
  for (const std::string& file : files) {
    const std::string path = lower_case(file);
    for (size_t at = path.find(word); at != std::string::npos; at = path.find(word, at + 1)) {
      const char after = path[at + word.size()];
      if ((at == 0 || separators.find(path[at - 1]) != std::string_view::npos) &&
          (after == '.' || after == '-') && is_main_gguf(file))
        return file;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<HubName> parse_hub_name(std::string_view text) {
  static const Regex host(R"((?i)\A(https?://)?(hf|huggingface)\.co/)");
  static const Regex page(R"(/(blob|resolve)/main/(?=.*\.gguf)|(/tree/main)?/?\z)");
  static const Regex form(R"(\A(\w[\w.-]*|\w[\w.-]*/\w[\w.-]*(:\w[\w.+/-]*)?)\z)");
  const size_t host_size = first_match(host, text).size();
  std::string name(text.substr(host_size));
  if (host_size > 0) {
    name.resize(std::min(name.find('?'), name.size()));
    if (const std::string_view found = first_match(page, name); !found.empty()) {
      const auto begin = static_cast<size_t>(found.data() - name.data());
      name.replace(begin, found.size(), begin + found.size() < name.size() ? ":" : "");
    }
  }
  if (first_match(form, name).empty()) return std::nullopt;
  const size_t colon = name.find(':');
  HubName hub{name.substr(0, colon), colon == std::string::npos ? "" : name.substr(colon + 1)};
  if (hub.tag == "latest") hub.tag.clear();
  // These are files that are missing. Some repositories' names do end in ".GGUF".
  for (const std::string_view ending : {".json", ".safetensors", ".gguf"}) {
    if (hub.repository.ends_with(ending) && host_size == 0 && colon == std::string::npos)
      return std::nullopt;
  }
  return hub;
}

std::string gguf_stem(std::string_view file) {
  file = last_part(file);
  return std::string(file.substr(0, file.size() - split_suffix(file).size()));
}

bool is_main_gguf(std::string_view file) {
  constexpr std::array kOthers{"mmproj", "imatrix", "mtp-", "dflash-", "eagle3-", "dspark-"};
  const std::string_view suffix = split_suffix(file);
  return (suffix.size() == kGgufEnding.size() || suffix.starts_with("-00001-")) &&
         std::ranges::none_of(kOthers, [&](const char* word) {
           return last_part(file).find(word) != std::string_view::npos;
         });
}

std::optional<std::string> choose_gguf(std::span<const std::string> files, std::string_view tag) {
  if (tag.ends_with(kGgufEnding)) {
    const std::string_view folder = tag.substr(0, tag.size() - last_part(tag).size());
    const auto found = std::ranges::find_if(files, [&](const std::string& file) {
      return is_main_gguf(file) && file.starts_with(folder) &&
             lower_case(gguf_stem(file)) == lower_case(gguf_stem(tag));
    });
    return found != files.end() ? std::optional(*found) : std::nullopt;
  }
  if (!tag.empty()) {
    // Older versions of llama.cpp also find the tag in "model_Q4_0.gguf".
    const std::optional<std::string> found = first_with_tag(files, tag);
    return found ? found : first_with_tag(files, tag, "_");
  }
  for (const std::string_view usual : {"Q4_K_M", "Q8_0"}) {
    if (std::optional<std::string> found = first_with_tag(files, usual)) return found;
  }
  const auto first = std::ranges::find_if(files, is_main_gguf);
  return first != files.end() ? std::optional(*first) : std::nullopt;
}

std::string tag_of(const std::string& file, std::span<const std::string> files,
                   std::string_view wanted) {
  std::string stem = gguf_stem(file);
  for (const std::string& tag : {std::string(wanted), stem.substr(stem.find_last_of("-.") + 1)}) {
    if (tag.find_first_of("0123456789") != std::string::npos && first_with_tag(files, tag) == file)
      return tag;
  }
  return stem;
}

std::string provenance_name(const ModelShape& shape) {
  return lower_case(shape.name).find(lower_case(shape.gguf)) != std::string::npos
             ? shape.name
             : fmt::format("{} ({})", shape.name, shape.gguf);
}

}  // namespace kvlens
