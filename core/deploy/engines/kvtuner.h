#pragma once

#include "core/deploy/engines/engine.h"

namespace kvlens {

/// KVTuner's files hold only widths. Their names say which of its two quantizers those are for.
bool names_kivi_mode(const std::filesystem::path& file);
BySide<Codec> kvtuner_codecs(bool kivi_mode, BySide<int> bits);

}  // namespace kvlens
