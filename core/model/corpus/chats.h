#pragma once

// Chats as the text that the model reads. Its template runs in Jinja's sandbox, in Python.

#include "core/model/corpus/records.h"
#include "core/model/tokenizer/chat_template.h"

namespace kvlens {

struct RenderedChat {
  std::string text;
  std::vector<std::pair<int64_t, int64_t>> replies;  ///< the assistant's turns, in bytes of `text`
  /// What asks for one reply: the first that calls a tool, or else the last.
  std::string prompt;
  std::string question;  ///< that prompt's last message
  std::string tools;     ///< as JSON; may be empty
  std::string turn_end;  ///< what the template puts after a reply
};

/// Replies that start after `most_bytes` are not looked for. Throws `InputError`, with the record's
/// name, for one that is no chat or that the template refuses.
std::vector<RenderedChat> render_chats(std::span<const Record> records, const ChatTemplate& chat,
                                       int64_t most_bytes, const Progress& progress);

}  // namespace kvlens
