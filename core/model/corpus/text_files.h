#pragma once

// What a person gives a model to read, before it is tokenized.

#include <optional>
#include <span>

#include "core/base/output.h"

namespace kvlens {

/// Plain text, or JSON records.
struct TextFile {
  std::string name;  ///< without its folder, as it may go into a preset that is passed on
  std::string content;
  bool is_cut = false;  ///< the file, or its folder, has more

  bool operator==(const TextFile&) const = default;
};

struct ReadTexts {
  std::vector<TextFile> files;
  std::vector<std::string> notes{};  ///< on what was skipped
};

/// Of files and folders, as much as any run of so many tokens can use.
ReadTexts read_texts(const Paths& paths, std::optional<int64_t> tokens = {});

/// "a.jsonl", "a.jsonl and b.txt" or "a.jsonl and 7 more files".
std::string name_of(std::span<const TextFile> files);

/// Whether the path is a file of text or records, or a folder that has some.
bool holds_texts(const std::filesystem::path& path);

// Model-written texts, for when the user has none at hand.
/// About 600 tokens.
std::string_view sample_text();
/// About 10,000 tokens, which share nothing with the sample.
std::string_view anthology_text();
constexpr const char* kSampleName = "the model-written sample text";
constexpr const char* kAnthologyName = "the model-written anthology";

}  // namespace kvlens
