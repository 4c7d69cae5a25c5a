#include "core/measure/replies/tool_calls.h"

#include <random>

#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr const char* kTools =
    R"([{"type": "function", "function": {"name": "get_weather", "parameters":
    {"properties": {"city": {}, "unit": {}}, "required": ["city"]}}}, {"name": "now"}])";

constexpr auto kCallForms = std::to_array<std::string_view>({
    "<tool_call>\n{\"name\": \"get_weather\", \"arguments\": {\"unit\": \"C\", \"city\": "
    "\"Köln\"}}\n</tool_call>",
    R"(<|python_tag|>{"type": "function", "name": "get_weather", "parameters": {"city": "Köln", "unit": "C"}})",
    R"([TOOL_CALLS] [{"name": "get_weather", "arguments": "{\"city\": \"Köln\", \"unit\": \"C\"}"}])",
    R"(<|tool_call_start|>[get_weather(city='Köln', unit="C")])",
    R"(<｜DSML｜ invoke name="get_weather"><｜DSML｜ parameter name="city" string="true">Köln</｜DSML｜ parameter>)"
    R"(<｜DSML｜ parameter name="unit" string="true">C</｜DSML｜ parameter></｜DSML｜ invoke>)",
    R"([TOOL_CALLS]get_weather[ARGS]{"city": "Köln", "unit": "C"})",
    R"(<|channel|>commentary to=functions.get_weather <|constrain|>json<|message|>{"city":"Köln","unit":"C"}<|call|>)",
    R"(<｜tool▁call▁begin｜>get_weather<｜tool▁sep｜>{"city": "Köln", "unit": "C"}<｜tool▁call▁end｜>)",
    R"(<|tool_call_begin|>functions.get_weather:0<|tool_call_argument_begin|>{"city": "Köln", "unit": "C"})",
    R"(<|tool_call>call:get_weather{city:<|"|>Köln<|"|>,unit:<|"|>C<|"|>}<tool_call|>)",
    "<tool_call>\n<function=get_weather>\n<parameter=city>\nKöln\n</"
    "parameter>\n<parameter=unit>\nC\n</parameter>\n</function>",
    R"(<invoke name="get_weather"><parameter name="city">Köln</parameter><parameter name="unit">C</parameter></invoke>)",
    "<tool_call>get_weather\n<arg_key>city</arg_key>\n<arg_value>Köln</arg_value><arg_key>unit</"
    "arg_key><arg_value>C</arg_value></tool_call>",
});

TEST(ToolCalls, EveryFormGivesTheSameCall) {
  for (const std::string_view form : kCallForms) {
    EXPECT_THAT(valid_tool_calls("Let me look. " + std::string(form), kTools),
                ElementsAre(R"(get_weather {"city":"Köln","unit":"C"})"))
        << form;
    EXPECT_THAT(valid_tool_calls(form.substr(0, form.rfind('C')), kTools), IsEmpty()) << form;
  }
}

TEST(ToolCalls, AreValidOnlyIfAllKeepToTheirSchemas) {
  const auto calls = [](std::string_view reply) { return valid_tool_calls(reply, kTools); };
  EXPECT_THAT(calls(R"({"name": "now"} {"name": "get_weather", "arguments": {"city": "}"}})"),
              ElementsAre("now {}", R"(get_weather {"city":"}"})"));
  for (const char* broken :
       {R"({"name": "get_wether", "arguments": {"city": "A"}})",
        R"({"name": "get_weather", "arguments": {"unit": "C"}})",
        R"({"name": "get_weather", "arguments": {"city": "A", "town": "B"}})",
        R"({"name": "now"} {"name": "get_weather", "arguments": {"city": A}})",
        R"(<think>{"name": "now"})", R"(<think>{"name": "now"}</think>No.)", "It rains."})
    EXPECT_THAT(calls(broken), IsEmpty()) << broken;
}

TEST(ToolCalls, ADamagedReplyIsNeverAnError) {
  // Below one in ten of the damaged calls keeps its meaning.
  int unchanged = 0;
  for (uint64_t seed = 0; seed < 3000; ++seed) {
    std::mt19937_64 random(seed);
    std::string reply(kCallForms[seed % kCallForms.size()]);
    const std::vector<std::string> whole = valid_tool_calls(reply, kTools);
    for (int i = 0; i < 4; ++i) {
      const std::string_view other = kCallForms[random() % kCallForms.size()];
      reply.replace(random() % reply.size(), random() % 6,
                    other.substr(random() % other.size(), 1 + random() % 12));
    }
    unchanged += valid_tool_calls(reply, kTools) == whole ? 1 : 0;
  }
  EXPECT_LT(unchanged, 300);
}

}  // namespace
}  // namespace kvlens::test
