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
constexpr int64_t kFewestFillerTokens = 16;
/// How far back a needle moves to stand between two sentences.
constexpr int64_t kReach = 24;
/// A model may say a word or two before the number.
constexpr int64_t kSpareAnswerTokens = 4;

template <typename Item>
void sort_unique(std::vector<Item>& items) {
  std::ranges::sort(items);
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

NeedleGrid settled(NeedleGrid grid, const ModelShape& shape) {
  sort_unique(grid.lengths);
  sort_unique(grid.depths);
  const int64_t cells = std::ssize(grid.lengths) * std::ssize(grid.depths);
  if (cells == 0) throw InputError("the grid needs a length and a depth");
  if (grid.repeats == 0) grid.repeats = static_cast<int>(ceil_div(kFewestNeedleTrials, cells));
  if (cells * grid.repeats > kMostNeedleTrials)
    throw InputError("{} trials are more than the {} that a grid may have", cells * grid.repeats,
                     kMostNeedleTrials);
  if (grid.lengths.back() > shape.context) {
    throw InputError("{}: {} tokens are more than the {} that the model takes", shape.name,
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

NeedleTrial make_trial(int64_t length, int64_t prompt_length, int depth, const Passage& text,
                       const Tokenizer& tokenizer, std::mt19937_64& random) {
  NeedleTrial trial{length, depth, std::to_string(1 + random() % 9), tokenizer.prefix()};
  while (trial.number.size() < kDigits) trial.number += std::to_string(random() % 10);
  const std::string cue =
      fmt::format("The secret number of the {} is", kThings[random() % kThings.size()]);
  const std::vector<int64_t> needle =
      tokenizer.encode_bare(fmt::format("\n{} {}.\n", cue, trial.number));
  const std::vector<int64_t> question = tokenizer.encode_bare("\nOnce more:\n" + cue);
  const int64_t fixed = std::ssize(trial.prompt) + std::ssize(needle) + std::ssize(question);
  if (prompt_length < fixed + kFewestFillerTokens) {
    throw InputError(
        "a length of {} tokens leaves no room for a haystack, as the needle and the question take "
        "{}",
        length, fixed);
  }

  // Each trial starts elsewhere in the text, and goes round if that ends.
  const auto body = std::span(text.ids).subspan(text.lead);
  std::vector<int64_t> filler(prompt_length - fixed);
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

Haystack make_haystack(NeedleGrid grid, const Passage& text, const ModelFiles& model) {
  if (!model.tokenizer)
    throw InputError("{}: the needle test needs a tokenizer that can be read",
                     model.config.shape.name);
  if (text.size() <= text.lead) throw InputError("the text is empty");
  // No number takes more than a token for each digit and one for the space.
  Haystack haystack{text.name,
                    settled(std::move(grid), model.config.shape),
                    {},
                    kDigits + 1 + kSpareAnswerTokens};
  std::mt19937_64 random;
  for (const int64_t length : haystack.grid.lengths) {
    const int64_t prompt_length =
        std::min(length, model.config.shape.context - haystack.answer_tokens);
    for (const int depth : haystack.grid.depths) {
      for (int repeat = 0; repeat < haystack.grid.repeats; ++repeat) {
        haystack.trials.push_back(
            make_trial(length, prompt_length, depth, text, *model.tokenizer, random));
        model.check_ids(haystack.trials.back().prompt);
      }
    }
  }
  return haystack;
}

}  // namespace kvlens
