#pragma once

#include <memory>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace kvlens {

/// A compiled PCRE2 pattern over UTF-8, with Unicode classes and a bound on its work.
/// A broken or runaway pattern throws `InputError`.
class Regex {
 public:
  /// One that is used often is compiled to machine code, where the system allows that.
  enum class Use { seldom, often };

  explicit Regex(std::string_view pattern, Use use = Use::seldom);

  /// As Python's `re.match`: anchored at the start, but not at the end.
  bool matches_start(std::string_view text) const;

  /// The non-empty matches, left to right, as views into `text`.
  std::vector<std::string_view> find_all(std::string_view text) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace kvlens
