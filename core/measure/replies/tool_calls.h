#pragma once

// Tool calls in a reply, in the forms that chat templates teach.

#include <string>
#include <string_view>
#include <vector>

namespace kvlens {

/// Each call as "name {arguments}", with its keys sorted, so that equal calls are equal strings.
/// `tools` is the JSON list that the prompt offers. It is empty unless every call is valid: it
/// parses, names one of those tools, has all of its required arguments, and has no others.
std::vector<std::string> valid_tool_calls(std::string_view reply, std::string_view tools);

}  // namespace kvlens
