#pragma once

// How the vLLM plugin lays out the cache. vLLM has one pool of equal blocks, and a block table for
// each group of layers. A block holds one page of each layer of one group, side by side, so layers
// of different widths need no padding. The full-attention layers set a block's size, and all other
// layers are dealt to groups that fit in it.

#include "core/plan/serving/served_layer.h"

namespace kvlens {

struct PageGroup {
  enum class Holds { packed, exact, state };

  Holds holds = Holds::packed;
  int64_t window = 0;  ///< the last tokens that it needs; 0 for all
  int64_t page_tokens = 0;
  std::vector<LayerIndex> layers{};
  int64_t bytes = 0;  ///< of a block, that its pages use
};

struct PoolOptions {
  int ranks = 1;             ///< of tensor parallelism
  int64_t state_bytes = 0;   ///< of one sequence in one recurrent layer, on one rank
  int64_t block_tokens = 0;  ///< a multiple of 16; 0 chooses the one that wastes least
};

struct PoolLayout {
  PoolLayout(const Plan& plan, PoolOptions options);

  /// That the attention layers of one sequence hold at most, while `in_flight` of its tokens are
  /// being computed.
  int64_t blocks(int64_t tokens, int64_t in_flight = 1) const;
  /// Each takes one block for each copy of a sequence's recurrent state.
  int64_t state_groups() const;

  int64_t block_tokens = 0;  ///< of the full-attention layers, and a multiple of every other page
  int64_t block_bytes = 0;
  int64_t first_tokens = 0;  ///< whose exact pages stay for as long as their sequence
  std::vector<PageGroup> groups;

 private:
  struct Kind;
  void lay_out(std::span<const Kind> kinds, int64_t tokens);
  int64_t blocks_of(const PageGroup& group, int64_t tokens, int64_t in_flight) const;
  double cost_of(std::span<const PageGroup> some) const;
};

}  // namespace kvlens
