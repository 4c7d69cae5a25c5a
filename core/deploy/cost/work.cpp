#include "core/deploy/cost/work.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/deploy/engines/plugin/kernels.h"
#include "core/plan/preset/footprint.h"
#include "core/runtime/codec/staged_layout.h"

namespace kvlens {
namespace {

constexpr double kPlainBytes = 2;
constexpr double kWordBytes = 4;  // of an index or a scale
constexpr int64_t kPageTokens = 128;
constexpr double kSoftmaxOperations = 4;
/// To find a value's extreme, scale it, round it and pack it.
constexpr double kRoundingOperations = 4;
/// From this many new tokens on, MLA expands the latent rather than absorbing the expansion.
constexpr int64_t kFewestToExpand = 6;

/// The sizes that the formulas share, in double as their products outgrow integers.
struct Sizes {
  Sizes(const LayerShape& shape, Pass pass)
      : rows(static_cast<double>(pass.batch) * static_cast<double>(pass.new_tokens) * shape.heads),
        scores(rows * static_cast<double>(held_tokens(shape, pass.tokens).size())),
        key(shape.mla ? shape.mla->key + shape.dim.value : shape.dim.key),
        value(shape.mla ? shape.mla->value : shape.dim.value) {}

  double rows;  ///< one for each new token and query head
  double scores;
  double key;  ///< the size of a query, and of an output
  double value;
};

Arithmetic arithmetic_of(const LayerPlan& layer) {
  return layer.ignored ? Arithmetic() : layer.arithmetic;
}

double bytes_of(Operand operand) { return operand.is_lossy() ? 1 : kPlainBytes; }

double new_vectors(const LayerShape& shape, Pass pass) {
  return static_cast<double>(pass.batch) * static_cast<double>(pass.new_tokens) * shape.kv_heads;
}

bool has_codebook(const Codec& codec) {
  return codec.code == Code::lloyd_max || codec.code == Code::beta || codec.code == Code::k_means ||
         codec.code == Code::iq4_nl || codec.code == Code::octave || codec.code == Code::uniform;
}

/// For each value.
double quantizer_operations(const Codec& codec) {
  constexpr double kTrellisSearch = 32;  // two branches into each state, and their errors
  return kRoundingOperations + (has_codebook(codec) ? codec.bits : 0) +
         (is_trellis(codec.code) ? kTrellisSearch : 0);
}

/// For each value: what it takes the fused kernels to turn a code into an operand. These are fitted
/// on an H100, and an instruction counts as two operations.
double unpacking_operations(const Codec& codec, int dim, OperandType operand) {
  const bool is_operand =
      codec.bits == 8 &&
      (codec.code == Code::integer ? operand == OperandType::int8
                                   : codec.code == Code::fp8_e4m3 && operand == OperandType::fp8);
  if (!codec.is_lossy() || is_operand) return 0;
  if (codec.code == Code::short_trellis) return dim > 128 ? 16 : 10;
  if (codec.code == Code::trellis) return dim > 128 ? 20 : 16;
  if (has_codebook(codec) && codec.bits > 4) return 16;
  return codec.bits == 8 ? 6 : 8;
}

/// Before its first token, each warp folds its queries through a trellis's matrix. This is that
/// time on an H100, 10 µs at head size 128, as the operations that the whole GPU could do in it.
double folding_operations(const LayerPlan& layer) {
  constexpr double kForEachEntry = 28'000;
  const double dim = layer.shape.dim.key;
  return is_trellis(layer.codecs_in_use().key.code) ? kForEachEntry * dim * dim : 0;
}

void add_cache_reads(const LayerPlan& layer, Keep keep, Pass pass, int reads, bool is_wide,
                     Work& work) {
  constexpr double kWideOperations = 6;  // for each value, as its time shows
  const LayerShape& shape = layer.shape;
  const Arithmetic arithmetic = arithmetic_of(layer);
  const auto held = static_cast<double>(held_tokens(shape, pass.tokens).size());
  // The new tokens' windows together reach further back than one does.
  const double sequences =
      pass.batch *
      std::min(static_cast<double>(pass.tokens), held + static_cast<double>(pass.new_tokens - 1)) /
      held;
  const double bytes = sequences * static_cast<double>(footprint(layer, keep, pass.tokens).bytes);
  work.bytes_read += bytes;
  work.bytes_streamed += reads * bytes;
  // The page table, where each sequence's queries start, and its two lengths.
  const auto pages = static_cast<double>(ceil_div(pass.tokens, kPageTokens));
  work.bytes_read += kWordBytes * (pass.batch * (pages + 3) + 1);
  if (arithmetic.is_lossy()) work.bytes_read += 3 * kWordBytes;

  for (const Side side : kSides) {
    const Operand operand =
        side == Side::key || shape.mla ? arithmetic.queries : arithmetic.probabilities;
    work.vector += summed_over_heads(layer, [&](const LayerPlan& part) {
      return sequences * reads *
             static_cast<double>(footprint(part, side, keep, pass.tokens).quantized_values) *
             (unpacking_operations(part.codecs[side], shape.dim[side], operand.type) +
              (is_wide && is_trellis(part.codecs[side].code) ? kWideOperations : 0));
    });
  }
}

void add_standard_attention(const Arithmetic& arithmetic, const Sizes& sizes, Work& work) {
  work.matrix_in(arithmetic.queries.type) += 2 * sizes.scores * sizes.key;
  work.matrix_in(arithmetic.probabilities.type) += 2 * sizes.scores * sizes.value;
  // Integers need an offset as well as a scale.
  const auto conversion = [](Operand operand) {
    return !operand.is_lossy() ? 0 : operand.type == OperandType::int8 ? 2 : 1;
  };
  const bool scales_queries = arithmetic.queries.is_lossy() && arithmetic.queries.scale != 1;
  work.vector += (conversion(arithmetic.queries) + (scales_queries ? 1 : 0)) * sizes.scores +
                 conversion(arithmetic.probabilities) * (sizes.scores + sizes.rows * sizes.value);
}

void add_latent_attention(const LayerShape& shape, const Arithmetic& arithmetic, Pass pass,
                          const Sizes& sizes, Work& work) {
  const MlaHeadDims head = shape.mla.value();
  if (head.key == 0) {
    throw InputError(
        "layer {}: the capture does not give MLA's head sizes; use the model's config.json instead",
        shape.index);
  }
  const bool expands = pass.new_tokens >= kFewestToExpand;
  const double latent = shape.dim.key;
  const double expanded = head.key + head.value;
  work.matrix_in(arithmetic.queries.type) +=
      2 * sizes.rows * expanded * latent +
      2 * sizes.scores * (expands ? sizes.key : shape.query_dim());
  work.matrix_in(arithmetic.probabilities.type) +=
      2 * sizes.scores * (expands ? sizes.value : latent);
  work.bytes_read += shape.heads * expanded * latent * bytes_of(arithmetic.queries);
  if (!arithmetic.is_lossy()) return;
  work.vector +=
      2 * sizes.scores + 2 * sizes.rows * ((expands ? expanded : 2 * latent) + sizes.value);
}

}  // namespace

Work& Work::operator+=(const Work& other) {
  for (size_t type = 0; type < matrix.size(); ++type) matrix[type] += other.matrix[type];
  vector += other.vector;
  bytes_read += other.bytes_read;
  bytes_written += other.bytes_written;
  bytes_streamed += other.bytes_streamed;
  partial_outputs += other.partial_outputs;
  return *this;
}

Work quantize_work(const LayerPlan& layer, Pass pass) {
  if (layer.has_head_overrides())
    return summed_over_heads(layer,
                             [&](const LayerPlan& part) { return quantize_work(part, pass); });
  const double vectors = new_vectors(layer.shape, pass);
  Work work;
  for (const Side side : kSides) {
    const Codec codec = layer.codecs_in_use()[side];
    if (!codec.is_lossy()) continue;
    const int dim = layer.shape.dim[side];
    codec.transforms.for_each_active([&](const auto& transform) {
      const TransformCost cost = transform.cost(dim, side);
      work.vector += vectors * dim * cost.vector_operations;
      work.matrix_in(OperandType::none) += vectors * dim * cost.matrix_operations;
    });
    if (codec.qjl) work.matrix_in(OperandType::none) += 2 * vectors * dim * dim;
    work.vector += vectors * dim * quantizer_operations(codec);
    work.bytes_read += vectors * dim * kPlainBytes;
    work.bytes_written += vectors * block_size(codec, dim).bytes_per_token();
  }
  if (arithmetic_of(layer).queries.is_lossy()) {
    const Sizes sizes(layer.shape, pass);
    const double values = sizes.rows * sizes.key;
    work += {{}, values * kRoundingOperations, values * kPlainBytes, values};
  }
  return work;
}

Work cache_write_work(const LayerPlan& layer, Pass pass) {
  if (layer.has_head_overrides())
    return summed_over_heads(layer,
                             [&](const LayerPlan& part) { return cache_write_work(part, pass); });
  double bytes = 0;
  for (const Side side : kSides) {
    bytes += new_vectors(layer.shape, pass) *
             block_size(layer.codecs_in_use()[side], layer.shape.dim[side]).bytes_per_token();
  }
  return {{}, 0, bytes, bytes};
}

Work attention_work(const LayerPlan& layer, Keep keep, Pass pass, int heads_per_read) {
  const Arithmetic arithmetic = arithmetic_of(layer);
  const Sizes sizes(layer.shape, pass);
  Work work{.vector = kSoftmaxOperations * sizes.scores,
            .bytes_read = sizes.rows * sizes.key * bytes_of(arithmetic.queries),
            .bytes_written = sizes.rows * sizes.value * kPlainBytes};
  const int group = layer.shape.heads / layer.shape.kv_heads;
  const bool bundles = pass.new_tokens == 1 && !layer.shape.mla;
  const bool is_wide = bundles && group > heads_per_read &&
                       plugin::has_wide_kernel(layer.codecs_in_use(), layer.shape.dim);
  const int reads = bundles ? ceil_div(group, is_wide ? 2 * heads_per_read : heads_per_read) : 1;
  add_cache_reads(layer, keep, pass, reads, is_wide, work);
  if (bundles && layer.is_coded()) {
    work.partial_outputs = std::min(group, heads_per_read) * sizes.value;
    work.vector += folding_operations(layer);
  }
  layer.shape.mla ? add_latent_attention(layer.shape, arithmetic, pass, sizes, work)
                  : add_standard_attention(arithmetic, sizes, work);
  return work;
}

}  // namespace kvlens
