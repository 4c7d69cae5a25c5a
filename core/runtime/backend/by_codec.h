#pragma once

#include <map>

#include "core/runtime/codec/fitted_codec.h"

namespace kvlens {

/// What a backend derives from each codec's tables. It is made at its first use, and dropped some
/// time after the codec is gone.
template <typename Derived>
class ByCodec {
 public:
  template <typename Make>
  const Derived& of(const SharedTables& tables, Make make) {
    if (const auto found = known_.find(tables); found != known_.end()) return found->second;
    std::erase_if(known_, [](const auto& entry) { return entry.first.expired(); });
    return known_.emplace(tables, make()).first->second;
  }

 private:
  std::map<std::weak_ptr<const std::vector<float>>, Derived, std::owner_less<>> known_;
};

}  // namespace kvlens
