#pragma once

// vLLM's layers form groups, each with one block table, and all groups draw blocks of one size from
// one pool. The rules are those of kv_cache_planning.py and of the platform's block alignment.

#include "core/deploy/engines/common/memory_model.h"

namespace kvlens::vllm {

constexpr const char* kLayoutVariable = "VLLM_KV_CACHE_LAYOUT";

struct BlockPool {
  /// Groups that need the same number of blocks.
  struct Groups {
    int64_t window;  ///< 0 for full attention
    int64_t block_tokens;
    int64_t count;
    bool is_chunked;
  };

  std::vector<Groups> attention;
  int64_t state_groups = 0;  ///< of recurrent layers; a block holds one state of each
  double block_bytes = 0;
  bool pads_pages = false;   ///< some layer's page is larger than its tokens
  bool pads_groups = false;  ///< some group does not fill a block

  /// Of the attention layers of one sequence, while `in_flight` of its tokens are being computed.
  double bytes(int64_t tokens, int64_t in_flight = 1) const;
};

BlockPool block_pool(const MemoryJob& job);

/// Its backend, which UltraQuant's extends, takes only the default layout.
inline bool is_turboquant(const MemoryJob& job) {
  return job.setting.starts_with("turboquant") || job.setting.starts_with("ultraquant");
}

}  // namespace kvlens::vllm
