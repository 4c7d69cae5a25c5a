#pragma once

// The size of each layer's page in vLLM, before its planner groups the layers.

#include "core/deploy/engines/common/memory_model.h"

namespace kvlens::vllm {

constexpr int64_t kRecurrent = -1;  // in place of a window

/// Layers that the planner cannot tell apart.
struct Pages {
  int64_t window;
  int64_t token_bytes;
  int64_t layers = 0;
  int64_t largest_kernel_block = 0;  ///< of powers of two; 0 for any multiple of 16
  int64_t tokens = 0;
  int64_t bytes = 0;  ///< with padding
  bool is_chunked = false;
};

std::vector<Pages> aligned_pages(const MemoryJob& job);

/// Of one sequence in one recurrent layer; 0 if there is none.
int64_t state_page_bytes(const MemoryJob& job);

/// The recurrent states that it reserves for a sequence. Prefix caching copies a state to a new
/// block whenever the sequence fills one, and holds a third if skipped layers have made blocks
/// larger.
int state_copies(const MemoryJob& job);
/// The same without that third.
int usual_state_copies(const MemoryJob& job);
std::string state_copies_note(int copies);

/// As it does for GLM-5 on compute capability 10.
bool takes_auto_for_fp8(const MemoryJob& job);
/// Whether it stores a sparse latent as `fp8_ds_mla`, though the setting is another.
bool substitutes_ds_mla(const MemoryJob& job);

}  // namespace kvlens::vllm
