#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "core/base/error.h"

namespace kvlens {

/// Throws `InputError` if the model's tokenizer gave an id that the model has no embedding for.
inline void check_vocabulary(std::span<const int64_t> ids, std::string_view model,
                             int64_t vocabulary) {
  if (ids.empty()) return;
  if (const int64_t largest = std::ranges::max(ids); largest >= vocabulary) {
    throw InputError("{}: its tokenizer gives token {}, but the model's vocab_size is {}", model,
                     largest, vocabulary);
  }
}

}  // namespace kvlens
