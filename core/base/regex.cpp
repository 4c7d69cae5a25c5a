#include "core/base/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <optional>
#include <string>

#include "core/base/error.h"

namespace kvlens {
namespace {

// Backtracking steps allowed in one match, besides an allowance for each byte of the text.
constexpr size_t kWorkLimit = 10'000;
constexpr size_t kWorkPerByte = 8;

PCRE2_SPTR code_units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

class Matcher {
 public:
  Matcher(const pcre2_code* code, std::string_view text) : code_(code), text_(text) {
    pcre2_set_match_limit(context_.get(),
                          static_cast<uint32_t>(kWorkLimit + kWorkPerByte * text.size()));
  }

  std::optional<std::string_view> find(size_t from, uint32_t options) {
    const int result = pcre2_match(code_, code_units(text_), text_.size(), from, options,
                                   data_.get(), context_.get());
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) return find(from, options | PCRE2_NO_JIT);
    if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (result < 0) throw InputError("the pattern could not be run: {}", error_text(result));
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data_.get());
    return text_.substr(bounds[0], bounds[1] - bounds[0]);
  }

 private:
  const pcre2_code* code_;
  std::string_view text_;
  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data_{
      pcre2_match_data_create(1, nullptr), &pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context_{
      pcre2_match_context_create(nullptr), &pcre2_match_context_free};
};

}  // namespace

Regex::Regex(std::string_view pattern, Use use) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(
      pcre2_compile(code_units(pattern), pattern.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr),
      &pcre2_code_free);
  if (!code_) throw InputError("invalid regex at character {}: {}", offset, error_text(error));
  if (use == Use::often) pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

bool Regex::matches_start(std::string_view text) const {
  return Matcher(code_.get(), text).find(0, PCRE2_ANCHORED).has_value();
}

std::vector<std::string_view> Regex::find_all(std::string_view text) const {
  Matcher matcher(code_.get(), text);
  std::vector<std::string_view> matches;
  uint32_t options = PCRE2_NOTEMPTY;
  size_t from = 0;
  while (const auto match = matcher.find(from, options)) {
    matches.push_back(*match);
    from = static_cast<size_t>(match->data() - text.data()) + match->size();
    options |= PCRE2_NO_UTF_CHECK;  // the first search checked the whole text
  }
  return matches;
}

}  // namespace kvlens
