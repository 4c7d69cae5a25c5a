#pragma once

#include "core/model/gguf/config_draft.h"

namespace kvlens {

/// Puts RoPE's base and scaling under the setting `map`. The scaling is in keys, or in tensors of
/// one divisor for each pair's frequency; those are read only if the weights are there.
void set_rope(ConfigDraft& draft, const std::string& map, double base);

/// The share of a head that RoPE turns, which gives `channels` again when it is rounded down.
double rotated_share(double channels, double head_size);

/// Gemma 4 turns only the first pairs. Its converter gives the others a divisor of 1e30.
void set_proportional_rope(ConfigDraft& draft, const std::string& map);

}  // namespace kvlens
