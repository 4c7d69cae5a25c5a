#pragma once

// The keys of MLA and of recurrent layers, which several architectures share.

#include "core/model/gguf/config_draft.h"

namespace kvlens {

constexpr const char* kKvHeadsKey = "attention.head_count_kv";

/// `key` and `value` are the keys that have the sizes of one query head's key and value.
void set_latent_heads(ConfigDraft& draft, const std::string& key, const std::string& value);
/// With the usual two keys, and with DeepSeek's YaRN.
void set_mla(ConfigDraft& draft);

void set_mamba(ConfigDraft& draft);
/// 1 for each layer that has no KV heads. Throws unless all others have the same number.
std::vector<int64_t> uncached_layers(ConfigDraft& draft);

}  // namespace kvlens
