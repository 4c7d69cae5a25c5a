#include "core/measure/quality/haystack.h"

#include <algorithm>
#include <random>

#include "core/base/error.h"
#include "core/model/tokenizer/tokenizer.h"

namespace kvlens {
namespace {

constexpr std::array kThings{"blue door", "garden gate", "north tower", "old safe",
                             "boat shed", "red locker",  "wine cellar"};
constexpr int kDigits = 5;
constexpr int64_t kFewestFillerTokens = 8;
/// How far back a needle moves to stand between two sentences.
constexpr int64_t kReach = 24;
/// A token for each digit and one for the space, after a word or two that a model may say first.
constexpr int64_t kAnswerTokens = kDigits + 1 + 4;

template <typename Item>
void sort_unique(std::vector<Item>& items) {
  std::ranges::sort(items);
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

struct NeedleTokens {
  NeedleTokens(const char* thing, const std::string& number, const Tokenizer& tokenizer) {
    const std::string cue = fmt::format("The secret number of the {} is", thing);
    needle = tokenizer.encode_bare(fmt::format("\n{} {}.\n", cue, number));
    question = tokenizer.encode_bare("\nOnce more:\n" + cue);
    total = std::ssize(tokenizer.prefix()) + std::ssize(needle) + std::ssize(question);
  }

  std::vector<int64_t> needle;
  std::vector<int64_t> question;
  int64_t total;  ///< with the BOS prefix
};

/// It does not depend on what a trial draws: the filler has room for any other number's tokens.
int64_t shortest_prompt(const Tokenizer& tokenizer) {
  int64_t most = 0;
  for (const char* thing : kThings)
    most = std::max(most, NeedleTokens(thing, std::string(kDigits, '1'), tokenizer).total);
  return most + kFewestFillerTokens;
}

NeedleGrid checked_grid(NeedleGrid grid, const ModelShape& shape, int64_t shortest) {
  if (shape.context < shortest + kAnswerTokens) {
    throw InputError("{}: the model's maximum context is {} tokens, but the needle test needs {}",
                     shape.name, shape.context, shortest + kAnswerTokens);
  }
  if (!grid.lengths.empty() && grid.lengths == doubling_lengths(grid.lengths.back())) {
    const int64_t least = std::min(shortest, grid.lengths.back());
    std::erase_if(grid.lengths, [=](int64_t length) { return length < least; });
  }
  sort_unique(grid.lengths);
  sort_unique(grid.depths);
  const int64_t cells = std::ssize(grid.lengths) * std::ssize(grid.depths);
  if (cells == 0) throw InputError("the needle test needs at least one length and one depth");
  if (grid.lengths.front() < shortest) {
    throw InputError(
        "a prompt of {} tokens is too short for the needle, the question and a haystack; the "
        "minimum length is {}",
        grid.lengths.front(), shortest);
  }
  if (grid.repeats == 0) grid.repeats = static_cast<int>(ceil_div(kFewestNeedleTrials, cells));
  if (cells * grid.repeats > kMostNeedleTrials)
    throw InputError(
        "the needle test would run {} trials, but the limit is {}; use fewer lengths, depths or "
        "repeats",
        cells * grid.repeats, kMostNeedleTrials);
  if (grid.lengths.back() > shape.context) {
    throw InputError("{}: {} tokens exceed the model's maximum context of {}", shape.name,
                     grid.lengths.back(), shape.context);
  }
  return grid;
}

int64_t sentence_start_before(int64_t place, std::span<const int64_t> filler,
                              const Tokenizer& tokenizer) {
  for (int64_t at = place; at > std::max<int64_t>(place - kReach, 0); --at) {
    const std::string last = tokenizer.bytes_of(filler[at - 1]);
    if (last.ends_with('.') || last.ends_with('\n')) return at;
  }
  return place;
}

NeedleTrial make_trial(int64_t length, int64_t prompt_length, int depth, const Filler& text,
                       const Tokenizer& tokenizer, std::mt19937_64& random) {
  NeedleTrial trial{length, depth, std::to_string(1 + random() % 9), tokenizer.prefix()};
  while (trial.number.size() < kDigits) trial.number += std::to_string(random() % 10);
  const auto [needle, question, total] =
      NeedleTokens(kThings[random() % kThings.size()], trial.number, tokenizer);

  // Each trial starts elsewhere in the text, and goes round if that ends.
  const std::span<const int64_t> body = text.ids;
  std::vector<int64_t> filler(prompt_length - total);
  size_t from = random() % body.size();
  for (int64_t& token : filler) token = body[from++ % body.size()];
  const int64_t place = sentence_start_before(std::ssize(filler) * depth / 100, filler, tokenizer);
  filler.insert(filler.begin() + place, needle.begin(), needle.end());
  std::ranges::copy(filler, std::back_inserter(trial.prompt));
  std::ranges::copy(question, std::back_inserter(trial.prompt));
  return trial;
}

}  // namespace

int64_t default_needle_length(const ModelShape& shape, Device device) {
  return std::min<int64_t>(shape.context, device == Device::cuda ? 8192 : 1024);
}

std::vector<int64_t> doubling_lengths(int64_t longest) {
  return {longest / 8, longest / 4, longest / 2, longest};
}

bool NeedleTrial::is_answered_by(std::string_view continuation) const {
  constexpr const char* kNumerals = "0123456789";
  continuation.remove_prefix(std::min(continuation.find_first_of(kNumerals), continuation.size()));
  return continuation.substr(0, continuation.find_first_not_of(kNumerals)) == number;
}

Haystack make_haystack(NeedleGrid grid, const Filler& text, const ModelFiles& model) {
  const Tokenizer& tokenizer = model.required_tokenizer("the needle test");
  if (text.ids.empty()) throw InputError("the text is empty");
  Haystack haystack{text.name,
                    checked_grid(std::move(grid), model.config.shape, shortest_prompt(tokenizer)),
                    {},
                    kAnswerTokens};
  std::mt19937_64 random;
  for (const int64_t length : haystack.grid.lengths) {
    const int64_t prompt_length =
        std::min(length, model.config.shape.context - haystack.answer_tokens);
    for (const int depth : haystack.grid.depths) {
      for (int repeat = 0; repeat < haystack.grid.repeats; ++repeat) {
        haystack.trials.push_back(
            make_trial(length, prompt_length, depth, text, tokenizer, random));
        model.check_ids(haystack.trials.back().prompt);
      }
    }
  }
  return haystack;
}

}  // namespace kvlens
