#include "core/model/gguf/gguf_tokenizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/base/text.h"
#include "core/model/gguf/pre_tokenizers.h"

namespace kvlens {
namespace {

using MergeRules = BytePairModel::Rules;

constexpr const char* kTokensKey = "tokenizer.ggml.tokens";
constexpr const char* kGiveIds = "give token ids instead of text";

/// The entries of `tokenizer.ggml.token_type` that are matched whole: unknown, control and
/// user-defined.
bool is_special_type(double type) { return type == 2 || type == 3 || type == 4; }

/// llama.cpp matches these whole, whatever type the file gives them.
bool is_special_text(std::string_view text) {
  static const std::set<std::string_view> texts{"</s>",
                                                "<eos>",
                                                "<turn|>",
                                                "<|tool_response>",
                                                "<end_of_turn>",
                                                "<|endoftext|>",
                                                "<|end_of_text|>",
                                                "<|eot_id|>",
                                                "<|eom_id|>",
                                                "<|eot|>",
                                                "<|im_end|>",
                                                "<|end|>",
                                                "<|return|>",
                                                "<|call|>",
                                                "<|start|>",
                                                "<|channel|>",
                                                "<|message|>",
                                                "<|constrain|>",
                                                "<EOT>",
                                                "[EOT]",
                                                "[EOS]",
                                                "[PAD]",
                                                "[e~[",
                                                "<｜end▁of▁sentence｜>",
                                                "<|fim_prefix|>",
                                                "<|fim_middle|>",
                                                "<|fim_suffix|>",
                                                "<|fim_pad|>",
                                                "<|repo_name|>",
                                                "<|file_sep|>",
                                                "<fim_prefix>",
                                                "<fim_middle>",
                                                "<fim_suffix>",
                                                "<fim_pad>",
                                                "<reponame>",
                                                "<｜fim▁begin｜>",
                                                "<｜fim▁hole｜>",
                                                "<｜fim▁end｜>",
                                                "<|code_prefix|>",
                                                "<|code_middle|>",
                                                "<|code_suffix|>"};
  return (text.starts_with('<') || text.starts_with('[')) && texts.contains(text);
}

class GgufVocabulary {
 public:
  explicit GgufVocabulary(const GgufFile& file)
      : file_(file), texts_(file.texts(kTokensKey)), kind_(setting("model").text("none")) {
    // Ollama's own converter calls Gemma 4's tokenizer SentencePiece.
    if (setting("pre").text("") == "gemma4") kind_ = "gemma4";
  }

  Tokenizer tokenizer() const {
    if (kind_ == "none" || kind_ == "no_vocab" || texts_.empty())
      file_.metadata.fail(fmt::format("this GGUF has no tokenizer; {}", kGiveIds));
    TokenizerSteps steps{.raw_tokens = AddedTokens(AddedTokens::Rules::llama_cpp)};
    bool adds_bos = true;
    if (kind_ == "llama") {
      read_sentencepiece(steps);
    } else if (kind_ == "gemma4") {
      steps.splitters = {{.pattern = word_pattern(R"(\n+)"), .space = std::string(kMetaspace)}};
      steps.model =
          merging({.has_byte_fallback = true, .whole_words = MergeRules::WholeWords::of_line_ends});
    } else if (kind_ == "gpt2") {
      adds_bos = read_byte_level(steps).adds_bos;
    } else {
      setting("model").fail(
          fmt::format("the tokenizer '{}' is not supported; {}", kind_, kGiveIds));
    }
    add_special_tokens(steps);
    // Gemma 4 needs its BOS, though its first GGUFs say otherwise.
    adds_bos = kind_ == "gemma4" || setting("add_bos_token").flag(adds_bos);
    if (const auto bos = special_id("bos"); bos && adds_bos) steps.prefix = {*bos};
    if (const auto eos = special_id("eos"); eos && setting("add_eos_token").flag(false))
      steps.suffix = {*eos};
    return Tokenizer(std::move(steps));
  }

  std::map<std::string, std::string> special_tokens() const {
    std::map<std::string, std::string> tokens;
    // The fourth is misspelled in the format.
    for (const auto& [name, key] : {std::pair{"bos", "bos"},
                                    {"eos", "eos"},
                                    {"unk", "unknown"},
                                    {"sep", "seperator"},
                                    {"pad", "padding"},
                                    {"mask", "mask"}}) {
      if (const auto id = special_id(key)) tokens[fmt::format("{}_token", name)] = texts_[*id];
    }
    return tokens;
  }

 private:
  Json setting(std::string_view name) const {
    return file_.metadata[fmt::format("tokenizer.ggml.{}", name)];
  }

  /// With llama.cpp's defaults, which it also uses in place of an id that the vocabulary lacks.
  std::optional<int64_t> special_id(std::string_view name) const {
    const bool is_end = name == "bos" || name == "eos";
    const int64_t fallback = kind_ == "llama" && is_end              ? (name == "bos" ? 1 : 2)
                             : kind_ == "llama" && name == "unknown" ? 0
                             : kind_ == "gpt2" && is_end             ? 11
                                                                     : -1;
    for (const int64_t id :
         {setting(fmt::format("{}_token_id", name)).integer(INT32_MIN, UINT32_MAX, -1), fallback}) {
      if (id >= 0 && id < std::ssize(texts_)) return id;
    }
    return std::nullopt;
  }

  /// One for each token; zeros if the file has no such list.
  std::vector<double> per_token(std::string_view name) const {
    std::vector<double> numbers = file_.numbers(fmt::format("tokenizer.ggml.{}", name));
    if (!numbers.empty() && numbers.size() < texts_.size())
      setting(name).fail(
          fmt::format("this has {} entries for {} tokens", numbers.size(), texts_.size()));
    if (std::ranges::any_of(numbers, [](double number) { return std::isnan(number); }))
      setting(name).fail("an entry is not a number");
    numbers.resize(texts_.size());
    return numbers;
  }

  std::shared_ptr<BytePairModel> model(MergeRules rules) const {
    const std::vector<double> scores =
        rules.merges_by_score ? per_token("scores") : std::vector<double>(texts_.size());
    std::vector<BytePairModel::Token> tokens;
    tokens.reserve(texts_.size());
    for (size_t id = 0; id < texts_.size(); ++id)
      tokens.push_back({texts_[id], static_cast<int32_t>(id), static_cast<float>(scores[id])});
    rules.falls_back_last = true;
    return std::make_shared<BytePairModel>(std::move(tokens), rules);
  }

  /// With the file's merges. Of two ranks for a pair, the first counts.
  std::shared_ptr<BytePairModel> merging(MergeRules rules) const {
    const std::vector<std::string> merges = file_.texts("tokenizer.ggml.merges");
    if (merges.empty()) setting("merges").fail(fmt::format("missing; {}", kGiveIds));
    std::shared_ptr<BytePairModel> result = model(rules);
    for (auto rank = static_cast<int32_t>(merges.size()) - 1; rank >= 0; --rank) {
      const std::string_view merge = merges[rank];
      if (const size_t space = merge.find(' ', 1); space != std::string_view::npos)
        result->add_merge(merge.substr(0, space), merge.substr(space + 1), rank);
    }
    return result;
  }

  void read_sentencepiece(TokenizerSteps& steps) const {
    steps.normalizers = {
        [prefix = setting("add_space_prefix").flag(true) ? " " : ""](std::string_view text) {
          return replace_all(prefix + std::string(text), " ", kMetaspace);
        }};
    steps.model = model({.merges_by_score = true, .has_byte_fallback = true});
  }

  /// Some of Ollama's files name none, and Ollama fills in these.
  std::string pre_tokenizer_name() const {
    constexpr size_t kLlama3EndOfTurn = 128009;
    std::string named = setting("pre").text("");
    if (!named.empty() && named != "default") return named;
    const std::string architecture = file_.architecture();
    if (architecture == "gptoss") return "gpt-4o";
    if (architecture == "glm4moelite") return "glm4";
    if (architecture == "mistral3") return "tekken";
    const bool is_llama3 =
        texts_.size() > kLlama3EndOfTurn && texts_[kLlama3EndOfTurn] == "<|eot_id|>";
    return is_llama3 ? "llama-bpe" : "default";
  }

  const PreTokenizer& read_byte_level(TokenizerSteps& steps) const {
    using enum MergeRules::WholeWords;
    const std::string name = pre_tokenizer_name();
    const PreTokenizer* pre = find_pre_tokenizer(name);
    if (pre == nullptr)
      setting("pre").fail(
          fmt::format("the pre-tokenizer '{}' is not supported; {}", name, kGiveIds));
    for (const std::string& pattern : pre->patterns)
      steps.splitters.push_back({word_pattern(pattern)});
    steps.model =
        merging({.is_byte_level = true, .whole_words = pre->takes_whole_words ? always : never});
    return *pre;
  }

  void add_special_tokens(TokenizerSteps& steps) const {
    // The format has no place for this, so llama.cpp goes by the model's name.
    const std::string model_name = lower_case(file_.metadata["general.name"].text(""));
    const bool is_phi3 = model_name.find("phi-3") != std::string::npos ||
                         model_name.find("phi3") != std::string::npos;
    const std::vector<double> types = per_token("token_type");
    for (int64_t id = 0; id < std::ssize(texts_); ++id) {
      const std::string& text = texts_[id];
      if (!is_special_type(types[id]) && !is_special_text(text)) continue;
      if (kind_ == "gemma4" && text == "</s>") continue;            // which is an HTML tag there
      if (first_invalid_utf8(text) != std::string::npos) continue;  // it would cut a character
      const bool absorbs_space =
          is_phi3 && text != "<unk>" && text != "<s>" && text != "<|endoftext|>";
      steps.raw_tokens.add(text, {.id = id, .absorbs_space_after = absorbs_space});
      steps.added_contents[id] = text;
    }
    if (steps.added_contents.size() > kMostAddedTokens)
      setting("token_type")
          .fail(fmt::format("this has too many special tokens; the limit is {}", kMostAddedTokens));
  }

  const GgufFile& file_;
  std::vector<std::string> texts_;
  std::string kind_;
};

}  // namespace

Tokenizer gguf_tokenizer(const GgufFile& file) { return GgufVocabulary(file).tokenizer(); }

ChatTemplate gguf_chat_template(const GgufFile& file) {
  constexpr std::string_view kNamed = "tokenizer.chat_template.";
  ChatTemplate chat{{}, GgufVocabulary(file).special_tokens()};
  for (const auto& [key, value] : file.metadata.members()) {
    if (key == "tokenizer.chat_template") chat.sources[ChatTemplate::kDefault] = value.text();
    if (key.starts_with(kNamed)) chat.sources[key.substr(kNamed.size())] = value.text();
  }
  return chat;
}

}  // namespace kvlens
