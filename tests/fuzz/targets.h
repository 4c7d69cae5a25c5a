#pragma once

#include <map>
#include <string>
#include <string_view>

namespace kvlens::test {

/// Each takes any bytes through one of our parsers, and on through what uses its result. It may
/// throw `InputError`, and nothing else.
const std::map<std::string, void (*)(std::string_view)>& fuzz_targets();

}  // namespace kvlens::test
