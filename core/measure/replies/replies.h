#pragma once

// Greedy replies to the user's prompts, from the exact model and under each plan.

#include "core/base/shard.h"
#include "core/measure/calibration/calibrator.h"
#include "core/measure/quality/statistics.h"
#include "core/measure/replies/prompts.h"

namespace kvlens {

constexpr int kMostPrompts = 4096;
constexpr int kDefaultReplyTokens = 256;
constexpr int kMostReplyTokens = 32768;

int default_prompt_count(Device device);

/// A reply's first token that is not the exact model's, and its place in the reply's text.
struct ReplyDifference {
  int64_t token = 0;
  TokenRange bytes{};
};

struct Reply {
  std::string text;  ///< bytes, which may end inside a character; without the token that ends it
  int64_t tokens = 0;
  bool has_ended = false;
  std::vector<std::string> tool_calls{};  ///< see `valid_tool_calls`
  std::optional<ReplyDifference> difference{};
};

/// One plan's replies, in step with the prompts.
struct PlanReplies {
  Plan plan;
  std::vector<Reply> replies{};
  std::vector<std::string> fit_notes{};
  std::vector<std::string> warnings{};
};

/// What a reply may achieve, beside the exact model's to the same prompt.
enum class Outcome { identical, valid_call, equal_call, ends };

struct PairedTest {
  size_t first;
  size_t second;
  Outcome outcome;
  PairedCounts counts;
};

struct Replies {
  std::string provenance;
  std::vector<Prompt> prompts;
  int64_t most_tokens = 0;
  std::vector<PlanReplies> by_plan{};  ///< the exact model's, and then each plan's
  std::vector<std::string> notes{};

  /// By prompt.
  std::vector<bool> outcomes(size_t plan, Outcome outcome) const;
  /// Of the prompts where the exact model has that outcome, at how many the plan has it too.
  int64_t kept(size_t plan, Outcome outcome) const;
  /// Counted from 1, among the replies that differ.
  std::optional<double> median_first_difference(size_t plan) const;
  bool has_tool_calls() const;
  /// Whether any plan's reply to it does.
  bool differs(size_t prompt) const;
  /// Of each pair of plans, for each outcome that both could have and miss.
  std::vector<PairedTest> paired_tests() const;
};

/// The replies to some of the prompts.
struct RepliesPart {
  Replies result{};  ///< with no replies
  bool are_chats = false;
  /// By prompt, and then in step with the plans.
  std::map<int64_t, std::vector<std::pair<Reply, CacheLog>>> replies{};
};

/// All plans and prompts are batched together. Each prompt is read as its plan's engine prefills.
/// The first plan is the exact model's.
RepliesPart run_replies(LanguageModel& model, Calibrator& calibrator, const Prompts& prompts,
                        const std::string& text_name, int64_t most_tokens,
                        std::span<const Plan> plans, Shard shard, const Progress& progress);
/// To all the prompts.
Replies replies_of(const RepliesPart& whole);

}  // namespace kvlens
