#pragma once

#include <compare>
#include <concepts>

#include "core/runtime/codec/transforms/balance.h"
#include "core/runtime/codec/transforms/basis.h"
#include "core/runtime/codec/transforms/block_rope.h"
#include "core/runtime/codec/transforms/centre.h"
#include "core/runtime/codec/transforms/rotate.h"
#include "core/runtime/codec/transforms/split.h"
#include "core/runtime/codec/transforms/undo_rope.h"

namespace kvlens {

/// Every transform, in the order in which they are applied. transform.h says what a new one needs.
template <template <typename...> class List>
using WithAllTransforms = List<UndoRope, BlockRope, Centre, Balance, Split, Basis, Rotate>;

template <typename Transform>
concept FittedTransform = requires {
  typename Transform::Arrays;
};

/// One of each type, as a plain struct that a kernel can take as a parameter.
template <typename... Items>
struct OneOfEach : Items... {
  static constexpr int kCount = sizeof...(Items);

  template <typename Item>
  static constexpr int index_of() {
    static_assert((std::same_as<Item, Items> || ...));
    int index = 0;
    (void)((++index, std::same_as<Item, Items>) || ...);
    return index - 1;
  }
  template <typename Item>
  KVLENS_PORTABLE Item& get() {
    return *this;
  }
  template <typename Item>
  KVLENS_PORTABLE const Item& get() const {
    return *this;
  }
  template <typename Visit>
  void for_each(Visit visit) const {
    (visit(get<Items>()), ...);
  }

  auto operator<=>(const OneOfEach&) const = default;
};

/// A codec's transforms, as in `{Centre{true}, Rotate{.kind = Rotation::hadamard}}`. Those that are
/// not named are off.
struct Transforms : WithAllTransforms<OneOfEach> {
  template <typename... Some>
  requires(!std::same_as<Some, Transforms> && ...) && (std::is_base_of_v<Some, OneOfEach> && ...)
                                                          Transforms(const Some&... some) {
    ((get<Some>() = some), ...);
  }

  template <typename Transform>
  bool has() const {
    return get<Transform>().is_active();
  }
  /// Whether all the others are off. Ask this, rather than whether known ones are off, so that a
  /// new transform is never taken for none.
  template <typename... Allowed>
  bool has_only() const {
    return *this == Transforms(get<Allowed>()...);
  }
  template <typename Visit>
  void for_each_active(Visit visit) const {
    for_each([&](const auto& transform) {
      if (transform.is_active()) visit(transform);
    });
  }

  auto operator<=>(const Transforms&) const = default;
};

template <typename Transform>
struct ArraysOf {};
template <FittedTransform Transform>
struct ArraysOf<Transform> : Transform::Arrays {};

template <typename... All>
struct ArraysOfEach : ArraysOf<All>... {};

/// The fitted arrays of all transforms. Those of a transform that is off are empty.
struct TransformFits : WithAllTransforms<ArraysOfEach> {};

/// The general path: every transform in order, or every inverse in reverse order.
template <typename... All>
struct TablesOfEach : OneOfEach<typename All::Tables...> {
  template <typename Transform>
  KVLENS_PORTABLE auto& of() {
    return this->template get<typename Transform::Tables>();
  }
  template <typename Transform>
  KVLENS_PORTABLE const auto& of() const {
    return this->template get<typename Transform::Tables>();
  }

  template <typename Team>
  KVLENS_PORTABLE void apply(const Team& team, TransformContext& at, float* x) const {
    (of<All>().apply(team, at, x), ...);
  }
  template <typename Team>
  KVLENS_PORTABLE void invert(const Team& team, TransformContext& at, float* x) const {
    invert_last_first<All...>(team, at, x);
  }

 private:
  template <typename First, typename... Later, typename Team>
  KVLENS_PORTABLE void invert_last_first(const Team& team, TransformContext& at, float* x) const {
    if constexpr (sizeof...(Later) > 0) invert_last_first<Later...>(team, at, x);
    of<First>().invert(team, at, x);
  }
};

using TransformTables = WithAllTransforms<TablesOfEach>;

}  // namespace kvlens
