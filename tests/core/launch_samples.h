#pragma once

// Servers' files of every kind, each with the edit that an export makes in it.

#include <ostream>

#include "core/deploy/engines/registry.h"

namespace kvlens::test::launch_files {

constexpr const char* kSkipping = "base: int8_per_token_head\nignore: [0, 3]";
constexpr const char* kUnrotated = "key: q8_0_unrotated\nvalue: q8_0_unrotated";
constexpr const char* kMixed = "key: q8_0\nvalue: q4_0";

/// A file that reads as the built-in `before`. An export of `after` makes each «old|new» change.
struct Sample {
  std::string title;
  std::string name;
  const Engine* engine;
  std::string before;
  std::string after;
  ServerSizes sizes;
  std::string marked;
};

inline std::ostream& operator<<(std::ostream& out, const Sample& sample) {
  return out << sample.title;
}

std::vector<Sample> samples();

}  // namespace kvlens::test::launch_files
