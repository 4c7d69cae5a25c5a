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
// For fmt.
constexpr int format_as(LayerIndex index) { return to_int(index); }
constexpr int format_as(CacheSlot slot) { return to_int(slot); }

/// A vector that only one of the two types can index.
template <typename Index, typename Item>
class IndexedBy : private std::vector<Item> {
  using Items = std::vector<Item>;

 public:
  IndexedBy() = default;
  explicit IndexedBy(size_t count) : Items(count) {}

  using Items::begin, Items::end, Items::size, Items::empty, Items::push_back;

  Item& operator[](Index index) { return Items::operator[](to_int(index)); }
  const Item& operator[](Index index) const { return Items::operator[](to_int(index)); }
};

template <typename Item>
using ByLayer = IndexedBy<LayerIndex, Item>;
template <typename Item>
using BySlot = IndexedBy<CacheSlot, Item>;

}  // namespace kvlens
