// How a study holds generated replies.

#include "core/workbench/study/archive.h"

namespace kvlens {

void record_reply(const Archive& a, Reply& reply) {
  record_bytes(a["bytes"], reply.text);
  a["tokens"].whole(reply.tokens, 1, kMaxTokens);
  a["has_ended"].flag(reply.has_ended);
  a["tool_calls"].texts(reply.tool_calls);
  a["difference"].maybe(reply.difference, [&](const Archive& item, ReplyDifference& difference) {
    item["token"].whole(difference.token, 0, reply.tokens - 1);
    item["begin"].whole(difference.bytes.begin, 0, std::ssize(reply.text));
    item["end"].whole(difference.bytes.end, difference.bytes.begin, std::ssize(reply.text));
  });
}

void record_prompts(const Archive& a, Replies& result) {
  a["provenance"].text(result.provenance);
  a["most_tokens"].whole(result.most_tokens, 1, kMaxTokens);
  a["notes"].texts(result.notes);
  a["prompts"].list(result.prompts, 1, kMostPrompts, [](const Archive& item, Prompt& prompt) {
    item["name"].text(prompt.name);
    item["ids"].wholes(prompt.ids, 0, Archive::kAny);
    item["question"].text(prompt.question);
    item["tools"].text(prompt.tools);
  });
}

void record_replies(const Archive& a, Compared<Replies>& replies) {
  Replies& result = replies.result;
  record_presets(a["presets"], replies.presets);
  record_prompts(a, result);
  const Preset exact = baseline_preset();
  const size_t count = replies.presets.size() + 1;
  size_t next = 0;
  a["plans"].list(result.by_plan, count, count, [&](const Archive& item, PlanReplies& own) {
    record_served(item, next == 0 ? exact : replies.presets[next - 1], own.plan);
    ++next;
    item["replies"].list(own.replies, result.prompts.size(), result.prompts.size(), record_reply);
    item["calibration"].texts(own.fit_notes);
    item["warnings"].texts(own.warnings);
  });
}

}  // namespace kvlens
