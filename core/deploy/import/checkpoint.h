#pragma once

#include "core/deploy/engines/common/import_job.h"

namespace kvlens {

/// Imports a checkpoint's config, and the scales among its weights. False, with nothing changed, if
/// the file declares no KV quantization.
bool import_checkpoint(const ImportJob& job);

}  // namespace kvlens
