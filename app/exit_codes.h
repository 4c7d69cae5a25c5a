#pragma once

namespace kvlens {

constexpr int kFailure = 1;
constexpr int kBadInput = 2;
constexpr int kLimitPassed = 3;

}  // namespace kvlens
