#include "core/model/tokenizer/tiktoken.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

constexpr int32_t kReservedTokens = 256;
constexpr int64_t kMostRanks = 1 << 24;  // each is exact as a float

/// GPT-4o's words, but a run of Han characters stands alone.
Regex kimi_words() {
  return word_pattern(
      fmt::format(R"(\p{{Han}}+|{0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4})", R"([^\r\n\p{L}\p{N}]?)",
                  R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]])",
                  R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]])", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
                  R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"));
}

std::optional<std::string> from_base64(std::string_view text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  size_t bits = 0;
  int count = 0;
  for (const char letter : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t digit = kDigits.find(letter);
    if (digit == std::string_view::npos) return std::nullopt;
    bits = bits << 6 | digit;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count & 0xFF);
  }
  return bytes;
}

/// Each line is a token in base64 and its rank, which is also its id.
std::vector<BytePairModel::Token> ranked_tokens(const std::filesystem::path& file) {
  const std::string text = read_text(file);
  std::vector<BytePairModel::Token> tokens;
  for (size_t at = 0, number = 1; at < text.size(); ++number) {
    const size_t end = std::min(text.find('\n', at), text.size());
    const std::string_view line = trimmed(std::string_view(text).substr(at, end - at));
    at = end + 1;
    if (line.empty()) continue;
    const size_t space = std::min(line.find(' '), line.size());
    const std::optional<std::string> bytes = from_base64(line.substr(0, space));
    const int64_t rank = parse_integer(trimmed(line.substr(space))).value_or(-1);
    if (!bytes || rank < 0 || rank >= kMostRanks || std::ssize(tokens) >= kMostRanks)
      throw InputError("{}:{}: expected a token in base64 and its rank", file.string(), number);
    tokens.push_back(
        {spelled_bytes(*bytes), static_cast<int32_t>(rank), -static_cast<float>(rank)});
  }
  return tokens;
}

}  // namespace

Tokenizer read_tiktoken(const std::filesystem::path& ranks, const Json& config) {
  const std::string code = config["auto_map"]["AutoTokenizer"].dump();
  if (code.find("tokenization_kimi") == std::string::npos &&
      code.find("tokenization_moonshot") == std::string::npos) {
    throw InputError(
        "{}: KV Lens reads only Kimi's tiktoken files, but this model's tokenizer is {}; give "
        "token ids instead of text",
        ranks.string(), config["tokenizer_class"].text("not named"));
  }
  std::vector<BytePairModel::Token> tokens = ranked_tokens(ranks);
  TokenizerSteps steps{.splitters = {{kimi_words()}}};
  for (int64_t id = std::ssize(tokens); id < std::ssize(tokens) + kReservedTokens; ++id) {
    const std::string content = config["added_tokens_decoder"][std::to_string(id)]["content"].text(
        fmt::format("<|reserved_token_{}|>", id));
    steps.raw_tokens.add(content, {id});
    steps.added_contents[id] = content;
  }
  steps.model = std::make_shared<BytePairModel>(
      std::move(tokens),
      BytePairModel::Rules{.is_byte_level = true,
                           .merges_by_score = true,
                           .falls_back_last = true,
                           .whole_words = BytePairModel::Rules::WholeWords::always});
  return Tokenizer(std::move(steps));
}

}  // namespace kvlens
