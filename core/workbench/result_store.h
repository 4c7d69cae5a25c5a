#pragma once

#include <algorithm>
#include <any>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <type_traits>
#include <typeindex>
#include <vector>

namespace kvlens {

template <typename Request>
using ResultOf = std::type_identity_t<typename Request::Result>;

/// A request's result, which never changes. Null means that there is none yet.
template <typename Request>
using Answer = std::shared_ptr<const typename Request::Result>;

/// Results by the request that gave them. A result cannot go stale, as other settings make another
/// request. It keeps the most recently used of each type. Any thread may call it.
class ResultStore {
 public:
  static constexpr size_t kMostKept = 16;

  template <typename Request>
  using Entry = std::pair<Request, Answer<Request>>;

  template <typename Request>
  Answer<Request> find(const Request& request) {
    const std::scoped_lock lock(mutex_);
    auto& kept = entries<Request>();
    const auto found = std::ranges::find(kept, request, &Entry<Request>::first);
    if (found == kept.end()) return nullptr;
    kept.splice(kept.end(), kept, found);
    return found->second;
  }

  template <typename Request>
  void add(const Request& request, Answer<Request> answer) {
    const std::scoped_lock lock(mutex_);
    auto& kept = entries<Request>();
    kept.remove_if([&](const Entry<Request>& entry) { return entry.first == request; });
    kept.emplace_back(request, std::move(answer));
    if (kept.size() > kMostKept) kept.pop_front();
  }

  /// From the least recently used on.
  template <typename Request>
  std::vector<Answer<Request>> all() {
    const std::scoped_lock lock(mutex_);
    std::vector<Answer<Request>> answers;
    for (const Entry<Request>& entry : entries<Request>()) answers.push_back(entry.second);
    return answers;
  }

  template <typename Request>
  Answer<Request> latest() {
    const std::vector<Answer<Request>> answers = all<Request>();
    return answers.empty() ? nullptr : answers.back();
  }

  /// Those of this type that pass `test`; by default, all.
  template <typename Request>
  void forget(bool (*test)(const typename Request::Result&) = nullptr) {
    const std::scoped_lock lock(mutex_);
    entries<Request>().remove_if(
        [&](const Entry<Request>& entry) { return test == nullptr || test(*entry.second); });
  }

 private:
  template <typename Request>
  std::list<Entry<Request>>& entries() {
    using List = std::list<Entry<Request>>;
    std::any& list = by_type_[typeid(Request)];
    return list.has_value() ? std::any_cast<List&>(list) : list.emplace<List>();
  }

  std::mutex mutex_;
  std::map<std::type_index, std::any> by_type_;
};

}  // namespace kvlens
