#include "core/model/gguf/pre_tokenizers.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/model/tokenizer/tokenizer.h"

namespace kvlens {
namespace {

constexpr const char* kContraction = "(?:'[sStTmMdD]|'[rRvV][eE]|'[lL][lL])";
constexpr const char* kBeforeWord = R"([^\r\n\p{L}\p{N}]?)";
constexpr const char* kOneDigit = R"(\p{N})";
constexpr const char* kThreeDigits = R"(\p{N}{1,3})";
constexpr const char* kSigns = R"( ?[^\s\p{L}\p{N}]+[\r\n]*)";
constexpr const char* kSpaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr const char* kLineEnd = R"([\r\n])";

/// The cased letters that DeepSeek's first tokenizer lists.
constexpr const char* kDeepSeekLetters =
    R"(A-Za-z\x{B5}\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{1BA}\x{1BC}-\x{1BF}\x{1C4}-\x{293})"
    R"(\x{295}-\x{2AF}\x{370}-\x{373}\x{376}\x{377}\x{37B}-\x{37D}\x{37F}\x{386}\x{388}-\x{38A})"
    R"(\x{38C}\x{38E}-\x{3A1}\x{3A3}-\x{3F5}\x{3F7}-\x{481}\x{48A}-\x{52F}\x{531}-\x{556})"
    R"(\x{10A0}-\x{10C5}\x{13A0}-\x{13F5}\x{13F8}-\x{13FD}\x{1C90}-\x{1CBA}\x{1CBD}-\x{1CBF})"
    R"(\x{1D00}-\x{1D2B}\x{1D6B}-\x{1D77}\x{1D79}-\x{1D9A}\x{1E00}-\x{1F15}\x{1F18}-\x{1F1D})"
    R"(\x{1F20}-\x{1F45}\x{1F48}-\x{1F4D}\x{1F50}-\x{1F57}\x{1F59}\x{1F5B}\x{1F5D})"
    R"(\x{1F5F}-\x{1F7D}\x{1F80}-\x{1FB4}\x{1FB6}-\x{1FBC}\x{1FBE}\x{1FC2}-\x{1FC4})"
    R"(\x{1FC6}-\x{1FCC}\x{1FD0}-\x{1FD3}\x{1FD6}-\x{1FDB}\x{1FE0}-\x{1FEC}\x{1FF2}-\x{1FF4})"
    R"(\x{1FF6}-\x{1FFC}\x{2102}\x{2107}\x{210A}-\x{2113}\x{2115}\x{2119}-\x{211D}\x{2124})"
    R"(\x{2126}\x{2128}\x{212A}-\x{212D}\x{212F}-\x{2134}\x{2139}\x{213C}-\x{213F})"
    R"(\x{2145}-\x{2149}\x{214E}\x{2183}\x{2184}\x{2C00}-\x{2C7B}\x{2C7E}-\x{2CE4})"
    R"(\x{2CEB}-\x{2CEE}\x{2CF2}\x{2CF3}\x{A640}-\x{A66D}\x{A680}-\x{A69B}\x{A722}-\x{A76F})"
    R"(\x{A771}-\x{A787}\x{A78B}-\x{A78E}\x{AB70}-\x{ABBF}\x{FB00}-\x{FB06}\x{FB13}-\x{FB17})"
    R"(\x{FF21}-\x{FF3A}\x{FF41}-\x{FF5A}\x{10400}-\x{1044F}\x{104B0}-\x{104D3})"
    R"(\x{104D8}-\x{104FB}\x{10C80}-\x{10CB2}\x{10CC0}-\x{10CF2}\x{118A0}-\x{118DF})"
    R"(\x{1E900}-\x{1E943})";

/// Those that llama.cpp counts: the unified and compatibility ideographs, up to extension F.
constexpr const char* kHanRanges =
    R"(\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF})"
    R"(\x{2A700}-\x{2EBEF}\x{2F800}-\x{2FA1F})";

/// GPT-4's split, and its variants.
std::string gpt4_words(std::string_view digits, std::string_view letter = R"(\p{L})",
                       std::string_view signs = kSigns) {
  return fmt::format("{}|{}{}+|{}|{}|{}", kContraction, kBeforeWord, letter, digits, signs,
                     kSpaces);
}

/// GPT-4o's, which cuts a word before a capital. Only ASCII's letters have a case in llama.cpp.
/// `non_letters` is the inside of a class.
std::string cased_words(std::string_view non_letters, std::string_view ending,
                        std::string_view digits) {
  return fmt::format(R"({0}[^{1}a-z]*[^{1}A-Z]+{2}|{0}[^{1}a-z]+[^{1}A-Z]*{2}|{3}|{4}|{5})",
                     kBeforeWord, non_letters, ending, digits, R"( ?[^\s\p{L}\p{N}]+[\r\n/]*)",
                     kSpaces);
}

std::vector<PreTokenizer> all_pre_tokenizers() {
  const std::string gpt2(kGpt2Words);
  const std::string gpt4 = gpt4_words(kThreeDigits);
  const std::string ending = fmt::format("{}?", kContraction);
  const std::string bloom = R"( ?[^(\s|.,!?…。，、।۔،)]+)";
  // Where llama.cpp matches ranges of characters, it has replaced the white space among them.
  const std::string wide = R"((?:(?!\s)[\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}])+)";
  const std::string deepseek_signs = R"(\s?[!-/:-~！-／：-～‘-‟、。]+)";
  return {
      {{"default"}, {R"([\p{P}$+<=>^~|]+)", gpt2, R"(\p{N}+)", "[0-9]{3}"}},
      {{"falcon"}, {R"([\p{P}$+<=>^~|`]+)", gpt2, "[0-9]{3}"}},
      {{"gpt-2", "phi-2", "mpt", "olmo", "jais", "gigachat", "a.x-4.0", "mellum", "exaone4",
        "trillion", "granite-docling"},
       {gpt2}},
      {{"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b",
        "mellum2"},
       {kOneDigit, gpt2}},
      {{"llama3", "llama-v3", "llama-bpe", "falcon3", "falcon-h1", "midm-2.0", "lfm2"},
       {gpt4},
       true,
       true},
      {{"dbrx", "smaug-bpe", "chatglm-bpe"}, {gpt4}},
      {{"glm4", "glm5"}, {gpt4}, true},
      {{"minicpm5"}, {kThreeDigits, gpt4_words(R"(\p{N}+)")}, true},
      {{"qwen2", "deepseek-r1-qwen", "kormo", "megrez", "stablelm2", "hunyuan", "solar-open",
        "grok-2", "bailingmoe", "bailingmoe2", "llada-moe"},
       {gpt4_words(kOneDigit)}},
      {{"qwen35"}, {gpt4_words(kOneDigit, R"([\p{L}\p{M}])", R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)")}},
      {{"seed-coder"}, {gpt4_words(kOneDigit, R"(\p{L})", R"( ?[^\s\p{L}\p{N}]+)")}},
      {{"gpt-4o", "llama4", "kanana2", "minimax-m2"},
       {cased_words(R"(\P{L})", ending, kThreeDigits)}},
      {{"tekken", "pixtral"},
       {cased_words(R"(\p{C}\p{N}\p{P}\p{S}\p{Z})", "", kOneDigit)},
       true,
       true},
      {{"kimi-k2"},
       {fmt::format(R"([{0}]+|{1}[^\P{{L}}{0}]+{2}|{3}|{4}|{5})", kHanRanges, kBeforeWord, ending,
                    kThreeDigits, kSigns, kSpaces)}},
      {{"deepseek-llm"},
       {kLineEnd, fmt::format(R"(\s?[{}]+)", kDeepSeekLetters), deepseek_signs, R"(\s+\z)", wide,
        R"(\p{N}+)"}},
      {{"deepseek-coder"}, {kLineEnd, R"(\s?\p{L}+)", R"(\s?\p{P}+)", wide, kOneDigit}},
      {{"deepseek-v3", "hunyuan-dense", "joyai-llm"},
       {kThreeDigits, R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)",
        fmt::format("{}|{}|{}", R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)",
                    R"( ?[\p{P}\p{S}]+[\r\n]*)", kSpaces)}},
      {{"bloom", "poro-chat", "gpt3-finnish"}, {bloom}},
      {{"viking"}, {bloom, kOneDigit}}};
}

}  // namespace

const PreTokenizer* find_pre_tokenizer(std::string_view name) {
  static const std::vector<PreTokenizer> all = all_pre_tokenizers();
  const auto found = std::ranges::find_if(
      all, [&](const PreTokenizer& one) { return std::ranges::count(one.names, name) > 0; });
  return found != all.end() ? &*found : nullptr;
}

}  // namespace kvlens
