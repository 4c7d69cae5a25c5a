#pragma once

// A layer has two numbers. They agree only while every layer has a cache, so each has its own type.
// In a hybrid whose layers 3 and 7 attend, `LayerIndex{7}` has `CacheSlot{1}`. `ModelShape`
// converts between them; never cast one to the other.

#include <cstddef>
#include <cstdint>
#include <vector>

namespace kvlens {

/// A layer's place in the model, counting layers with no cache. Files and people use this one.
enum class LayerIndex : int32_t {};
/// A layer's place among those that have a cache: its position in `ModelShape::layers`.
enum class CacheSlot : int32_t {};

constexpr int to_int(LayerIndex index) { return static_cast<int>(index); }
constexpr int to_int(CacheSlot slot) { return static_cast<int>(slot); }
constexpr CacheSlot next_slot(CacheSlot slot) { return CacheSlot{to_int(slot) + 1}; }
// For fmt.
constexpr int format_as(LayerIndex index) { return to_int(index); }
constexpr int format_as(CacheSlot slot) { return to_int(slot); }

/// 0, 1, ..., count - 1
template <typename Index>
std::vector<Index> indices_below(size_t count) {
  std::vector<Index> all(count);
  for (size_t i = 0; i < count; ++i) all[i] = static_cast<Index>(i);
  return all;
}

/// A vector that only one of the two types can index.
template <typename Index, typename Item>
class IndexedBy : private std::vector<Item> {
  using Items = std::vector<Item>;

 public:
  using Items::Items;
  using typename Items::const_iterator, typename Items::value_type;

  using Items::assign, Items::emplace_back, Items::push_back, Items::reserve, Items::resize;
  using Items::back, Items::begin, Items::empty, Items::end, Items::front, Items::size;

  decltype(auto) operator[](Index index) { return items()[to_int(index)]; }
  decltype(auto) operator[](Index index) const { return items()[to_int(index)]; }

  std::vector<Index> indices() const { return indices_below<Index>(size()); }
  Index index_at(const_iterator place) const { return static_cast<Index>(place - begin()); }
  /// One past the last: the index that `push_back` fills next.
  Index end_index() const { return index_at(end()); }

  /// As a plain vector, for files.
  Items& items() { return *this; }
  const Items& items() const { return *this; }

  bool operator==(const IndexedBy& other) const { return items() == other.items(); }
  auto operator<=>(const IndexedBy& other) const { return items() <=> other.items(); }
};

template <typename Item>
using ByLayer = IndexedBy<LayerIndex, Item>;
template <typename Item>
using BySlot = IndexedBy<CacheSlot, Item>;

}  // namespace kvlens
