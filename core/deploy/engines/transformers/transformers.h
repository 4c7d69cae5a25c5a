#pragma once

#include "core/deploy/engines/common/engine.h"

namespace kvlens {

extern const Engine kTransformers;

namespace transformers {

bool read(const ImportJob& job);

}  // namespace transformers
}  // namespace kvlens
