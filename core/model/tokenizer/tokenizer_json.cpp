// Reads a tokenizer.json.

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/model/tokenizer/tokenizer.h"

namespace kvlens {
namespace {

// Steps can multiply the text, so these bound a tokenizer far above any real one.
constexpr size_t kMostSteps = 16;
constexpr size_t kLongestInsertion = 16;  // bytes
constexpr size_t kMostTemplateTokens = 256;

void check_count(const Json& place, size_t count, size_t most, std::string_view things) {
  if (count > most)
    place.fail(fmt::format("this has too many {1}; the limit is {0}", most, things));
}

std::string insertion(const Json& setting) {
  check_count(setting, setting.text().size(), kLongestInsertion, "bytes");
  return setting.text();
}

[[noreturn]] void refuse(const Json& setting) {
  setting.fail(
      fmt::format("{} is not supported: KV Lens reads only the usual BPE tokenizers; give token "
                  "ids instead of text",
                  setting.dump().substr(0, 60)));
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

int32_t token_id(const Json& id) {
  return static_cast<int32_t>(id.integer(0, std::numeric_limits<int32_t>::max()));
}

/// A merge is written "a b" or ["a", "b"].
std::pair<std::string, std::string> merge_parts(const Json& merge) {
  if (!merge.is_text()) return {merge[0].text(), merge[1].text()};
  const std::string text = merge.text();
  const size_t space = text.find(' ');
  if (space == std::string::npos) merge.fail("expected two tokens");
  return {text.substr(0, space), text.substr(space + 1)};
}

std::shared_ptr<const BytePairModel> read_byte_pairs(const Json& model, bool is_byte_level) {
  using enum BytePairModel::Rules::WholeWords;
  std::vector<BytePairModel::Token> tokens;
  for (auto& [text, id] : model["vocab"].members())
    tokens.push_back({std::move(text), token_id(id)});
  const auto result = std::make_shared<BytePairModel>(
      std::move(tokens),
      BytePairModel::Rules{.is_byte_level = is_byte_level,
                           .has_byte_fallback = model["byte_fallback"].flag(false),
                           .fuses_unknown = model["fuse_unk"].flag(false),
                           .whole_words = model["ignore_merges"].flag(false) ? always : never});
  const Json merges = model["merges"];
  for (size_t rank = 0; rank < merges.size(); ++rank) {
    const auto [left, right] = merge_parts(merges[rank]);
    if (!result->add_merge(left, right, static_cast<int32_t>(rank)))
      merges[rank].fail(
          fmt::format("'{0}', '{1}' or '{0}{1}' is not in the vocabulary", left, right));
  }
  if (const Json unknown = model["unk_token"];
      unknown.is_set() && !result->set_unknown(unknown.text()))
    unknown.fail(fmt::format("'{}' is not in the vocabulary", unknown.text()));
  return result;
}

Splitter read_split(const Json& step) {
  const std::string behavior = step["behavior"].text();
  const Json pattern = step["pattern"];
  if (behavior == "MergedWithPrevious" && !step["invert"].flag(false))
    return {literal_pattern(literal_in(pattern)), Splitter::Match::ends_a_piece};
  const bool removes_the_rest = behavior == "Removed" && step["invert"].flag(false);
  if (behavior != "Isolated" && !removes_the_rest) refuse(step["behavior"]);
  const auto match =
      removes_the_rest ? Splitter::Match::is_all_that_is_kept : Splitter::Match::stands_alone;
  if (!pattern.has("Regex")) return {literal_pattern(literal_in(pattern)), match};
  const std::string text = pattern["Regex"].text();
  try {
    return {word_pattern(text), match};
  } catch (const InputError& error) {
    pattern.fail(error.what());
  }
}

Splitter read_metaspace(const Json& step) {
  const std::string space = insertion(step["replacement"]);
  if (space.empty() || (space != " " && space.find(' ') != std::string::npos))
    refuse(step["replacement"]);
  const std::string scheme =
      step["prepend_scheme"].text(step["add_prefix_space"].flag(true) ? "always" : "never");
  return {step["split"].flag(true) ? std::optional(literal_pattern(space)) : std::nullopt,
          Splitter::Match::starts_a_piece, space, scheme != "never", scheme == "first"};
}

void read_normalizer(const Json& normalizer, TokenizerSteps& steps) {
  if (!normalizer.is_set()) return;
  const std::string type = normalizer["type"].text();
  if (type == "Sequence") {
    for (const Json& step : normalizer["normalizers"].items()) read_normalizer(step, steps);
  } else if (type == "NFC") {
    steps.normalizers.emplace_back(composed);
  } else if (type == "Prepend") {
    steps.normalizers.emplace_back(
        [start = insertion(normalizer["prepend"])](std::string_view text) {
          return start + std::string(text);
        });
  } else if (type == "Replace") {
    steps.normalizers.emplace_back([from = literal_in(normalizer["pattern"]),
                                    to = insertion(normalizer["content"])](std::string_view text) {
      return replace_all(text, from, to);
    });
  } else {
    refuse(normalizer["type"]);
  }
  check_count(normalizer, steps.normalizers.size(), kMostSteps, "steps");
}

void read_pre_tokenizer(const Json& pre_tokenizer, TokenizerSteps& steps, bool& is_byte_level) {
  if (!pre_tokenizer.is_set()) return;
  const std::string type = pre_tokenizer["type"].text();
  // A later step would see the respelled bytes rather than the text.
  if (is_byte_level) refuse(pre_tokenizer["type"]);
  if (type == "Sequence") {
    for (const Json& step : pre_tokenizer["pretokenizers"].items())
      read_pre_tokenizer(step, steps, is_byte_level);
  } else if (type == "Digits") {
    const bool singly = pre_tokenizer["individual_digits"].flag(false);
    steps.splitters.push_back({Regex(singly ? R"(\p{N})" : R"(\p{N}+)")});
  } else if (type == "Split") {
    steps.splitters.push_back(read_split(pre_tokenizer));
  } else if (type == "Metaspace") {
    if (std::ranges::any_of(steps.splitters, [](const Splitter& step) {
          return step.space != " " || step.adds_leading_space;
        }))
      refuse(pre_tokenizer["type"]);  // a second one
    steps.splitters.push_back(read_metaspace(pre_tokenizer));
  } else if (type == "ByteLevel") {
    is_byte_level = true;
    steps.splitters.push_back(
        {.pattern = {}, .adds_leading_space = pre_tokenizer["add_prefix_space"].flag(true)});
    if (pre_tokenizer["use_regex"].flag(true))
      steps.splitters.back().pattern = word_pattern(kGpt2Words);
  } else {
    refuse(pre_tokenizer["type"]);
  }
  check_count(pre_tokenizer, steps.splitters.size(), kMostSteps, "steps");
}

void read_post_processor(const Json& processor, TokenizerSteps& steps) {
  if (!processor.is_set()) return;
  const std::string type = processor["type"].text();
  if (type == "Sequence") {
    for (const Json& step : processor["processors"].items()) read_post_processor(step, steps);
  } else if (type == "TemplateProcessing") {
    std::vector<int64_t> before;
    std::vector<int64_t>* part = &before;
    for (const Json& piece : processor["single"].items()) {
      if (piece.has("Sequence")) {
        part = &steps.suffix;
        continue;
      }
      const Json token = processor["special_tokens"][piece["SpecialToken"]["id"].text()];
      for (const Json& id : token["ids"].items()) {
        part->push_back(token_id(id));
        check_count(processor, before.size() + steps.prefix.size() + steps.suffix.size(),
                    kMostTemplateTokens, "special tokens");
      }
    }
    steps.prefix.insert(steps.prefix.begin(), before.begin(), before.end());
  } else if (type != "ByteLevel") {  // which only moves offsets
    refuse(processor["type"]);
  }
}

void read_added_tokens(const Json& tokens, TokenizerSteps& steps) {
  if (!tokens.is_set()) return;
  check_count(tokens, tokens.size(), kMostAddedTokens, "tokens");
  for (const Json& entry : tokens.items()) {
    if (entry["single_word"].flag(false))
      entry["single_word"].fail("this setting is not supported");
    const std::string content = entry["content"].text();
    const AddedTokens::Token token{token_id(entry["id"]), entry["lstrip"].flag(false),
                                   entry["rstrip"].flag(false)};
    if (entry["normalized"].flag(false)) {
      steps.normalized_tokens.add(steps.normalized(content), token);
    } else {
      steps.raw_tokens.add(content, token);
    }
    steps.added_contents[token.id] = content;
  }
}

}  // namespace

Tokenizer::Tokenizer(const Json& file) {
  check_model(file["model"]);
  bool is_byte_level = false;
  read_normalizer(file["normalizer"], steps_);
  read_pre_tokenizer(file["pre_tokenizer"], steps_, is_byte_level);
  steps_.model = read_byte_pairs(file["model"], is_byte_level);
  read_post_processor(file["post_processor"], steps_);
  read_added_tokens(file["added_tokens"], steps_);
}

}  // namespace kvlens
