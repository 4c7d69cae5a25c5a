#pragma once

#include "core/deploy/engines/common/engine.h"

namespace kvlens {

extern const Engine kKvTuner;

namespace kvtuner {

/// KVTuner's files hold only widths. Their names say which of its two quantizers those are for.
bool names_kivi_mode(const std::filesystem::path& file);
BySide<Codec> codecs_for(bool kivi_mode, BySide<int> bits);

bool read(const ImportJob& job);
int recognize(const YamlEntry& root, std::string_view text);

}  // namespace kvtuner
}  // namespace kvlens
