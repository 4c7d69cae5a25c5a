#include "core/model/corpus/chats.h"

#include <nlohmann/json.hpp>

#include "core/base/embedded.h"
#include "core/base/error.h"
#include "core/base/process.h"
#include "core/base/text.h"
#include "core/model/weights/hub.h"

namespace kvlens {
namespace {

RenderedChat rendered_chat(const Json& result) {
  RenderedChat chat{.text = result["text"].text(),
                    .replies = {},
                    .prompt = result["prompt"].text(),
                    .question = result["question"].text(),
                    .tools = result["tools"].text(),
                    .turn_end = result["turn_end"].text()};
  const int64_t size = std::ssize(chat.text);
  for (const Json& reply : result["replies"].items())
    chat.replies.emplace_back(reply[size_t{0}].integer(0, size), reply[size_t{1}].integer(0, size));
  return chat;
}

}  // namespace

std::vector<RenderedChat> render_chats(std::span<const Record> records, const ChatTemplate& chat,
                                       int64_t most_bytes, const Progress& progress) {
  // Records go as they were written, since a template shows the order of a tool's keys.
  nlohmann::json job{{"templates", chat.sources},
                     {"special_tokens", chat.special_tokens},
                     {"most_bytes", most_bytes}};
  for (const Record& record : records) job["records"].push_back(record.content);
  const ProcessResult run = run_process(
      python_command(embedded_text("resources/render_chats.py")),
      [&] { progress.step("Applying the chat template"); },
      job.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  const std::string_view output = trimmed(run.output);
  const std::string_view last_line = output.substr(output.rfind('\n') + 1);
  if (!run.succeeded) {
    throw InputError("{}: the model's chat template cannot be applied: {}", records.front().name,
                     last_line.substr(0, 400));
  }
  std::vector<RenderedChat> all;
  for (const Json& result : Json::parse(last_line, "the chat template's output").items()) {
    if (result.has("error"))
      throw InputError("{}: {}", records[all.size()].name, result["error"].text());
    all.push_back(rendered_chat(result));
  }
  return all;
}

}  // namespace kvlens
