#pragma once

#include <map>
#include <mutex>

namespace kvlens {

/// What `make` gave the first time that this call site saw `key`. Any thread may call it.
template <typename Key, typename Make>
const auto& memoized(const Key& key, Make make) {
  static std::mutex mutex;
  static std::map<Key, decltype(make())> made;
  const std::scoped_lock lock(mutex);
  const auto found = made.find(key);
  return found != made.end() ? found->second : made.emplace(key, make()).first->second;
}

}  // namespace kvlens
