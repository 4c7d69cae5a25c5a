#pragma once

#include <cstring>
#include <vector>

#include "core/base/portable.h"

namespace kvlens::gpu {

/// Several tables as one run of words, so that one copy takes them to a GPU.
class TableWords {
 public:
  /// The caller may move these away.
  std::vector<uint32_t> words;

 protected:
  /// Returns its first word, which is aligned for any item.
  template <typename Item>
  size_t add(const std::vector<Item>& items) {
    const size_t first = words.size();
    words.resize(first + ceil_div<size_t>(items.size() * sizeof(Item), 16) * 4);
    std::memcpy(&words[first], items.data(), items.size() * sizeof(Item));
    return first;
  }

  template <typename Item>
  static void point(const Item*& table, const uint32_t* first) {
    table = reinterpret_cast<const Item*>(first);
  }
};

}  // namespace kvlens::gpu
