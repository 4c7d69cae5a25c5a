#include "core/measure/replies/tool_calls.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>

#include "core/base/regex.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

using nlohmann::json;
using Schemas = std::map<std::string, json>;  // of each tool's parameters

constexpr int kDeepestArguments = 64;
constexpr size_t kNowhere = std::string_view::npos;

struct ToolCall {
  std::string name;
  json arguments;  ///< no object if the call is broken
};

json parsed(std::string_view text) { return json::parse(text, nullptr, false); }

json member_of(const json& object, const char* key) {
  return object.is_object() ? object.value(key, json()) : json();
}

Schemas schemas_of(std::string_view tools) {
  Schemas schemas;
  for (const json& tool : parsed(tools)) {
    const json function = tool.contains("function") ? tool["function"] : tool;
    if (const json name = member_of(function, "name"); name.is_string())
      schemas[name] =
          member_of(function, function.contains("parameters") ? "parameters" : "input_schema");
  }
  return schemas;
}

/// From the brace at its start to the one that closes it; empty if none does.
std::string_view braced(std::string_view text) {
  int depth = 0;
  bool is_quoted = false;
  for (size_t at = 0; at < text.size() && depth <= kDeepestArguments; ++at) {
    if (is_quoted && text[at] == '\\') {
      ++at;
    } else if (text[at] == '"') {
      is_quoted = !is_quoted;
    } else if (!is_quoted && (text[at] == '{' || text[at] == '[')) {
      ++depth;
    } else if (!is_quoted && (text[at] == '}' || text[at] == ']') && --depth == 0) {
      return text.substr(0, at + 1);
    }
  }
  return {};
}

std::string_view from_end_of(std::string_view match, std::string_view text) {
  return text.substr(match.data() + match.size() - text.data());
}

/// {"name": …, "arguments": …}, as Hermes, Qwen, Llama, SmolLM and older Mistrals write it.
std::vector<ToolCall> object_calls(std::string_view reply) {
  static const Regex start(R"re((?=\{\s*"(?:name|type|arguments|parameters)"\s*:)\{)re");
  std::vector<ToolCall> calls;
  const char* read_to = reply.data();
  for (const std::string_view brace : start.find_all(reply)) {
    if (brace.data() < read_to) continue;
    const std::string_view whole = braced(reply.substr(brace.data() - reply.data()));
    read_to = brace.data() + whole.size();
    const json outer = parsed(whole);
    const json call = member_of(outer, "function").is_object() ? outer["function"] : outer;
    const json name = member_of(call, "name");
    json arguments = member_of(call, call.contains("parameters") ? "parameters" : "arguments");
    if (arguments.is_string()) arguments = parsed(braced(arguments.get<std::string>()));
    if (arguments.is_null()) arguments = json::object();
    calls.push_back({name.is_string() ? name.get<std::string>() : "", std::move(arguments)});
  }
  return calls;
}

/// Gemma 4 leaves its keys bare, and quotes with a token of its own.
json gemma_arguments(std::string_view text) {
  static const Regex piece(R"re((?s)<\|"\|>.*?<\|"\|>|[A-Za-z_]\w*(?=\s*:)|.)re");
  constexpr std::string_view kQuote = "<|\"|>";
  std::string as_json;
  for (std::string_view part : piece.find_all(text)) {
    const bool is_key = trimmed(from_end_of(part, text)).starts_with(':') && part != "\"";
    const bool is_quoted = part.starts_with(kQuote);
    if (is_quoted) part = part.substr(kQuote.size(), part.size() - 2 * kQuote.size());
    as_json += is_key || is_quoted ? json(part).dump() : std::string(part);
  }
  return parsed(braced(as_json));
}

/// A marker, the name, and then the arguments: gpt-oss, Mistral, DeepSeek, Kimi and Gemma 4.
std::vector<ToolCall> marked_calls(std::string_view reply) {
  static const Regex name(
      R"re((?:to=functions\.|\[TOOL_CALLS\]|<\|tool_call_begin\|>\s*functions\.|<\|tool_call>call:|)re"
      R"re(<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>)?)\K[\w.-]+)re");
  std::vector<ToolCall> calls;
  for (const std::string_view found : name.find_all(reply)) {
    std::string_view rest = from_end_of(found, reply);
    rest.remove_prefix(std::min(rest.find('{'), rest.size()));
    const json arguments = parsed(braced(rest));
    const bool is_gemma = reply.substr(0, found.data() - reply.data()).ends_with("call:");
    calls.push_back({std::string(found),
                     is_gemma && !arguments.is_object() ? gemma_arguments(rest) : arguments});
  }
  return calls;
}

/// A tag for each argument: Qwen3-Coder and 3.5, Nemotron, MiniMax, DeepSeek-V4 and GLM.
std::vector<ToolCall> tagged_calls(std::string_view reply) {
  static const Regex name(
      R"re((?:<function=|(?:invoke|<function) name="|<tool_call>\s*(?=[\w.-]+\s*<))\K[\w.-]+)re");
  static const Regex end(R"re(</function>|</[^<>]*invoke>|</tool_call>)re");
  static const Regex key(R"re((?:<parameter=|param(?:eter)? name="|<arg_key>)\K[^<>"]+)re");
  static const Regex value(
      R"re((?s)^(?:</arg_key>\s*<arg_value>|[^<>]*>).*?(?=</[^<>]*param(?:eter)?>|</arg_value>))re");
  std::vector<ToolCall> calls;
  for (const std::string_view found : name.find_all(reply)) {
    std::string_view body = from_end_of(found, reply);
    const std::vector<std::string_view> ends = end.find_all(body);
    ToolCall& call = calls.emplace_back(ToolCall{std::string(found), {}});
    if (ends.empty()) continue;
    body = body.substr(0, ends[0].data() - body.data());
    call.arguments = json::object();
    for (const std::string_view argument : key.find_all(body)) {
      const std::vector<std::string_view> values = value.find_all(from_end_of(argument, body));
      if (values.empty()) return {{}};
      const size_t tag = values[0].find(values[0].starts_with('<') ? "e>" : ">");
      call.arguments[std::string(argument)] =
          trimmed(values[0].substr(values[0].find('>', tag) + 1));
    }
  }
  return calls;
}

/// name(key="value"), as in Python: Llama 4, LFM and OLMo.
std::vector<ToolCall> pythonic_calls(std::string_view reply) {
  static const Regex name(R"re((?:^\s*\[|[>,\n]\s*\[?)\K[A-Za-z_][\w.]*(?=\((?:\w+=|\))))re");
  static const Regex piece(R"re((?s)"(?:\\.|[^"])*+"|'(?:\\.|[^'])*+'|\w+=|\w+|.)re");
  const std::map<std::string_view, std::string_view> spellings{
      {"(", "{"}, {")", "}"}, {"True", "true"}, {"False", "false"}, {"None", "null"}};
  std::vector<ToolCall> calls;
  for (const std::string_view found : name.find_all(reply)) {
    std::string as_json;
    for (const std::string_view part : piece.find_all(from_end_of(found, reply))) {
      if (part.size() > 1 && part.ends_with('=')) {
        as_json += json(part.substr(0, part.size() - 1)).dump() + ":";
      } else if (part.size() > 1 && part.starts_with('\'')) {
        as_json += json(part.substr(1, part.size() - 2)).dump();
      } else {
        as_json += spellings.contains(part) ? spellings.at(part) : part;
      }
      if (part == ")") break;
    }
    calls.push_back({std::string(found), parsed(braced(as_json))});
  }
  return calls;
}

bool is_valid(const ToolCall& call, const Schemas& schemas) {
  const auto tool = schemas.find(call.name);
  if (tool == schemas.end() || !call.arguments.is_object()) return false;
  const json known = member_of(tool->second, "properties");
  for (const json& key : member_of(tool->second, "required")) {
    if (key.is_string() && !call.arguments.contains(key.get<std::string>())) return false;
  }
  if (!known.is_object() || member_of(tool->second, "additionalProperties") == true) return true;
  for (const auto& [key, argument] : call.arguments.items()) {
    if (!known.contains(key)) return false;
  }
  return true;
}

}  // namespace

std::vector<std::string> valid_tool_calls(std::string_view reply, std::string_view tools) {
  if (tools.empty()) return {};
  // A model may try out a call while it thinks.
  if (const size_t end = reply.rfind("</think>"); end != kNowhere) {
    reply.remove_prefix(end);
  } else if (reply.find("<think>") != kNowhere) {
    return {};
  }
  reply = reply.substr(0, first_invalid_utf8(reply));
  std::vector<ToolCall> calls = tagged_calls(reply);
  if (calls.empty()) calls = marked_calls(reply);
  if (calls.empty()) calls = object_calls(reply);
  if (calls.empty()) calls = pythonic_calls(reply);
  const Schemas schemas = schemas_of(tools);
  std::vector<std::string> written;
  for (const ToolCall& call : calls) {
    if (!is_valid(call, schemas)) return {};
    written.push_back(call.name + " " + call.arguments.dump());
  }
  return written;
}

}  // namespace kvlens
