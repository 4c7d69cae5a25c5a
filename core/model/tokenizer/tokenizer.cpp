#include "core/model/tokenizer/tokenizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <memory>

#include "core/base/error.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

// What ByteLevel's `use_regex` stands for.
constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Steps can multiply the text, so these bound a tokenizer far above any real one.
constexpr size_t kMostSteps = 16;
constexpr size_t kLongestInsertion = 16;  // bytes
constexpr size_t kMostGrowth = 8;
constexpr size_t kMostTemplateTokens = 256;
constexpr size_t kMostAddedTokens = 65536;

void check_count(const Json& place, size_t count, size_t most, std::string_view things) {
  if (count > most)
    place.fail(fmt::format("this has too many {1}; the limit is {0}", most, things));
}

std::string insertion(const Json& setting) {
  check_count(setting, setting.text().size(), kLongestInsertion, "bytes");
  return setting.text();
}

/// `after` is what the steps so far have made of `before` bytes.
std::string within_growth(std::string after, size_t before) {
  if (after.size() <= kMostGrowth * (before + kLongestInsertion)) return after;
  throw InputError("the tokenizer makes the text over {} times as long", kMostGrowth);
}

[[noreturn]] void refuse(const Json& setting) {
  setting.fail(
      fmt::format("{} is not supported: KV Lens reads only the usual BPE tokenizers; give token "
                  "ids instead of text",
                  setting.dump().substr(0, 60)));
}

/// The patterns were written for Oniguruma, whose \s leaves out U+180E while PCRE2's takes it.
Regex word_pattern(std::string_view pattern) {
  std::string exact;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const std::string_view token = pattern.substr(i, pattern[i] == '\\' ? 2 : 1);
    exact += token == R"(\s)"   ? R"(\p{White_Space})"
             : token == R"(\S)" ? R"(\P{White_Space})"
                                : token;
    i += token.size() - 1;
  }
  return Regex(exact);
}

void check_model(const Json& model) {
  if (model["type"].text("BPE") != "BPE") refuse(model["type"]);
  if (model["dropout"].is_set() && model["dropout"].dump() != "0.0") refuse(model["dropout"]);
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].text("").empty()) refuse(model[affix]);
  }
}

std::string composed(std::string_view text) {
  utf8proc_uint8_t* result = nullptr;
  const auto length =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                   &result, static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<void, void (*)(void*)> owner(result, &std::free);
  if (length < 0) throw InputError("the text cannot be normalized: {}", utf8proc_errmsg(length));
  return {reinterpret_cast<const char*>(result), static_cast<size_t>(length)};
}

Regex literal_pattern(std::string_view text) {
  return Regex(fmt::format(R"(\Q{}\E)", replace_all(text, R"(\E)", R"(\E\\E\Q)")));
}

std::string literal_in(const Json& pattern) {
  if (pattern["String"].text("").empty()) refuse(pattern);
  return pattern["String"].text();
}

}  // namespace

Tokenizer::Tokenizer(const Json& file) {
  const Json model = file["model"];
  check_model(model);
  read_normalizer(file["normalizer"]);
  read_pre_tokenizer(file["pre_tokenizer"]);
  model_.emplace(model, byte_level_);
  read_post_processor(file["post_processor"]);
  if (!file["added_tokens"].is_set()) return;
  check_count(file["added_tokens"], file["added_tokens"].size(), kMostAddedTokens, "tokens");
  for (const Json& token : file["added_tokens"].items()) {
    if (token["normalized"].flag(false)) {
      normalized_tokens_.add(normalized(token["content"].text()), token);
    } else {
      raw_tokens_.add(token["content"].text(), token);
    }
    added_contents_[token["id"].integer(0, std::numeric_limits<int32_t>::max())] =
        token["content"].text();
  }
}

void Tokenizer::read_normalizer(const Json& normalizer) {
  if (!normalizer.is_set()) return;
  const std::string type = normalizer["type"].text();
  if (type == "Sequence") {
    for (const Json& step : normalizer["normalizers"].items()) read_normalizer(step);
  } else if (type == "NFC") {
    normalizers_.emplace_back(composed);
  } else if (type == "Prepend") {
    normalizers_.emplace_back([start = insertion(normalizer["prepend"])](std::string_view text) {
      return start + std::string(text);
    });
  } else if (type == "Replace") {
    normalizers_.emplace_back([from = literal_in(normalizer["pattern"]),
                               to = insertion(normalizer["content"])](std::string_view text) {
      return replace_all(text, from, to);
    });
  } else {
    refuse(normalizer["type"]);
  }
  check_count(normalizer, normalizers_.size(), kMostSteps, "steps");
}

void Tokenizer::read_pre_tokenizer(const Json& pre_tokenizer) {
  if (!pre_tokenizer.is_set()) return;
  const std::string type = pre_tokenizer["type"].text();
  // A later step would see the respelled bytes rather than the text.
  if (byte_level_) refuse(pre_tokenizer["type"]);
  if (type == "Sequence") {
    for (const Json& step : pre_tokenizer["pretokenizers"].items()) read_pre_tokenizer(step);
  } else if (type == "Digits") {
    const bool singly = pre_tokenizer["individual_digits"].flag(false);
    splitters_.push_back({Regex(singly ? R"(\p{N})" : R"(\p{N}+)")});
  } else if (type == "Split") {
    splitters_.push_back(read_split(pre_tokenizer));
  } else if (type == "Metaspace") {
    if (std::ranges::any_of(splitters_, [](const Splitter& step) {
          return step.space != " " || step.adds_leading_space;
        }))
      refuse(pre_tokenizer["type"]);  // a second one
    splitters_.push_back(read_metaspace(pre_tokenizer));
  } else if (type == "ByteLevel") {
    byte_level_ = true;
    splitters_.push_back(
        {.pattern = {}, .adds_leading_space = pre_tokenizer["add_prefix_space"].flag(true)});
    if (pre_tokenizer["use_regex"].flag(true)) splitters_.back().pattern = word_pattern(kGpt2Words);
  } else {
    refuse(pre_tokenizer["type"]);
  }
  check_count(pre_tokenizer, splitters_.size(), kMostSteps, "steps");
}

Tokenizer::Splitter Tokenizer::read_split(const Json& step) {
  const std::string behavior = step["behavior"].text();
  const Json pattern = step["pattern"];
  if (behavior == "MergedWithPrevious" && !step["invert"].flag(false))
    return {literal_pattern(literal_in(pattern)), Splitter::Match::ends_a_piece};
  if (behavior != "Isolated") refuse(step["behavior"]);
  if (!pattern.has("Regex")) return {literal_pattern(literal_in(pattern))};
  const std::string text = pattern["Regex"].text();
  try {
    return {word_pattern(text)};
  } catch (const InputError& error) {
    pattern.fail(error.what());
  }
}

Tokenizer::Splitter Tokenizer::read_metaspace(const Json& step) {
  const std::string space = insertion(step["replacement"]);
  if (space.empty() || (space != " " && space.find(' ') != std::string::npos))
    refuse(step["replacement"]);
  const std::string scheme =
      step["prepend_scheme"].text(step["add_prefix_space"].flag(true) ? "always" : "never");
  return {step["split"].flag(true) ? std::optional(literal_pattern(space)) : std::nullopt,
          Splitter::Match::starts_a_piece, space, scheme != "never", scheme == "first"};
}

void Tokenizer::read_post_processor(const Json& processor) {
  if (!processor.is_set()) return;
  const std::string type = processor["type"].text();
  if (type == "Sequence") {
    for (const Json& step : processor["processors"].items()) read_post_processor(step);
  } else if (type == "TemplateProcessing") {
    std::vector<int64_t> before;
    std::vector<int64_t>* part = &before;
    for (const Json& piece : processor["single"].items()) {
      if (piece.has("Sequence")) {
        part = &suffix_;
        continue;
      }
      const Json token = processor["special_tokens"][piece["SpecialToken"]["id"].text()];
      for (const Json& id : token["ids"].items()) {
        part->push_back(id.integer(0, std::numeric_limits<int32_t>::max()));
        check_count(processor, before.size() + prefix_.size() + suffix_.size(), kMostTemplateTokens,
                    "special tokens");
      }
    }
    prefix_.insert(prefix_.begin(), before.begin(), before.end());
  } else if (type != "ByteLevel") {  // which only moves offsets
    refuse(processor["type"]);
  }
}

std::string Tokenizer::normalized(std::string_view text) const {
  std::string result(text);
  for (const auto& step : normalizers_) {
    if (!result.empty()) result = within_growth(step(result), text.size());
  }
  return result;
}

void Tokenizer::encode_piece(std::string_view piece, size_t splitter, bool starts_text,
                             std::vector<int64_t>& ids, const Progress& progress) const {
  if (piece.empty()) return;
  if (progress.stop.stop_requested()) throw Cancelled();
  if (splitter == splitters_.size()) return model_.value().encode(piece, ids);

  const Splitter& step = splitters_[splitter];
  std::string spaced = replace_all(piece, " ", step.space);
  if (step.adds_leading_space && (starts_text || !step.only_at_start) &&
      !spaced.starts_with(step.space))
    spaced.insert(0, step.space);
  const char* done = spaced.data();
  const auto cut_at = [&](const char* end) {
    encode_piece({done, end}, splitter + 1, starts_text && done == spaced.data(), ids, progress);
    done = end;
  };
  if (step.pattern) {
    for (const std::string_view match : step.pattern->find_all(spaced)) {
      if (step.match != Splitter::Match::ends_a_piece) cut_at(match.data());
      if (step.match != Splitter::Match::starts_a_piece) cut_at(match.data() + match.size());
    }
  }
  cut_at(spaced.data() + spaced.size());
}

std::vector<int64_t> Tokenizer::encode_bare(std::string_view text, const Progress& progress) const {
  progress.step("Tokenizing");
  std::vector<int64_t> ids;
  raw_tokens_.split(text, ids, [&](std::string_view raw) {
    normalized_tokens_.split(normalized(raw), ids, [&](std::string_view plain) {
      encode_piece(plain, 0, ids.empty(), ids, progress);
    });
  });
  return ids;
}

std::vector<int64_t> Tokenizer::encode(std::string_view text, const Progress& progress) const {
  std::vector<int64_t> ids = encode_bare(text, progress);
  ids.insert(ids.begin(), prefix_.begin(), prefix_.end());
  ids.insert(ids.end(), suffix_.begin(), suffix_.end());
  return ids;
}

std::string Tokenizer::bytes_of(std::span<const int64_t> ids) const {
  std::string bytes;
  for (const int64_t id : ids) bytes += bytes_of(id);
  return bytes;
}

std::string Tokenizer::bytes_of(int64_t id) const {
  const auto added = added_contents_.find(id);
  return added != added_contents_.end() ? added->second : model_.value().bytes_of(id);
}

}  // namespace kvlens
