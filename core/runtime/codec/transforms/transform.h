#pragma once

// A transform is an invertible step before the quantizer. Each is one type, which is listed once,
// in transforms.h. Its data members are its options, and it is off when they have their defaults.
// Leaving out any of these members, except the last three, fails to compile:
//
//   bool is_active() const
//   static std::vector<TransformOption> options()    its YAML keys
//   TransformCost cost(int dim, Side side) const
//   struct Tables                                    the plain numbers that kernels get, with
//     void apply(team, TransformContext&, float* x) const     x ← f(x); nothing if it is off
//     void invert(team, TransformContext&, float* x) const    x ← f⁻¹(x)
//   Tables tables(TableBuilder&) const               called only if it is active
//
//   struct Arrays                                    what calibration freezes, if anything
//   static std::vector<TransformArray> arrays()      their YAML keys and sizes
//   void fit(FitData&, TransformFits&) const
//
// `apply` and `invert` are the general path, on both devices. No fused kernel takes a codec with a
// new transform until that kernel lists it among its `Features`.

#include <vector>

#include "core/runtime/codec/format/byte_layout.h"
#include "core/runtime/codec/format/option.h"
#include "core/runtime/codec/format/site.h"
#include "core/runtime/codec/format/tables.h"
#include "core/runtime/codec/format/team.h"
#include "core/runtime/codec/transforms/apply_rope.h"
#include "core/runtime/codec/transforms/moments.h"

namespace kvlens {

struct Transforms;
struct TransformFits;

struct TransformOption {
  using Field = OptionField<Transforms>;

  OptionSpec spec;
  Field field;
  /// Whether it goes with the rest of a lossy codec. Null means always.
  bool (*applies)(const Transforms&, QuantizerKind) = nullptr;
};

/// What the cost model counts for each value that is encoded. It leaves out a few operations per
/// value, as an encoder hides those behind its memory traffic.
struct TransformCost {
  double vector_operations = 0;
  double matrix_operations = 0;
};

/// Says what is wrong with a fitted array of finite numbers, as in "is zero"; null if nothing.
using ArrayCheck = const char* (*)(const std::vector<float>& numbers, int dim);

/// For numbers that values are divided by.
const char* check_divisors(const std::vector<float>& numbers, int dim);

struct TransformArray {
  using Member = std::vector<float> TransformFits::*;  // named, as nvcc garbles this type otherwise

  std::string_view key;
  Member member;
  int64_t (*size)(int heads, int dim);
  ArrayCheck check = nullptr;
};

constexpr int64_t one_per_channel(int heads, int dim) { return int64_t{heads} * dim; }

/// One text's share of what a side is fitted on, on the host.
struct FitSample {
  Tensor cache;
  int64_t first_position = 0;
  Tensor queries{};  ///< those that meet it, for keys; may be empty
  /// Of those, counted from `first_position`. With none, all are at the last token.
  std::vector<int64_t> query_positions{};
  AttentionSpec attention{};
  // Only for values, and each may be empty.
  Tensor keys{};
  Tensor queries_of_keys{};
  Tensor output_moment{};  ///< as a `CapturedLayer` has it

  bool starts_with_sink() const { return first_position == 0 && cache.extent.tokens > 1; }
  /// `row` counts the queries of one head after another.
  int64_t position_of_query(int64_t row) const {
    return query_positions.empty() ? cache.extent.tokens - 1
                                   : query_positions[row % queries.extent.tokens];
  }
};

/// The calibration data of one side of one layer. It leaves out each text's first token, which is
/// an attention sink and unlike the others.
class FitData {
 public:
  virtual ~FitData() = default;

  virtual const Site& site() const = 0;
  /// Of the vectors as the earlier transforms leave them.
  virtual Moments inputs() = 0;
  /// Of the cached vectors with RoPE undone, and no other transform.
  virtual const Moments& before_rope() = 0;
  /// Of the queries that read them; all zero for values.
  virtual Moments queries() = 0;

  // For a fit that needs more than those. These do not leave out the first token.
  virtual std::span<const FitSample> samples() const = 0;
  virtual const Transforms& earlier() const = 0;
  /// A sample's vectors as those transforms leave them, in float32.
  virtual Tensor inputs_of(const FitSample& sample) const = 0;
};

/// Collects the tables of a codec's transforms, which visit it in order.
struct TableBuilder {
  const Transforms& transforms;
  const TransformFits& fit;
  QuantizerKind quantizer;
  const Site& site;
  std::span<const PartLayout> parts;
  std::vector<float>& tables;
  RopeTable rope{};  ///< empty until a transform calls `add_rope`

  TableOffset add(const std::vector<float>& table) { return append_table(tables, table); }
  /// Throws `InputError` if the site's RoPE does not fit its head size.
  void add_rope();
};

/// The vector that is being transformed.
struct TransformContext {
  const float* tables;
  const RopeTable& rope;
  int dim;
  int64_t head;
  int64_t position;
  float* scratch;  ///< [dim]
  /// One bit that the row keeps from `apply` to `invert`, if its scale has a sign bit to spare.
  bool flag = false;

  /// This head's row of a table that is [heads, dim].
  KVLENS_PORTABLE const float* of_head(TableOffset table) const {
    return tables + table + head * dim;
  }
};

}  // namespace kvlens
