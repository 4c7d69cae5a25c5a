#pragma once

#include <filesystem>

#include "core/base/json.h"
#include "core/base/model_shape.h"

namespace kvlens {

/// The shape with what the weights in a folder or a GGUF tell: their id, their KV scales and their
/// size in a server. An index without its shards tells only the size, as does a GGUF that stops
/// short. Throws `InputError` for a broken file.
ModelShape with_weight_facts(ModelShape shape, const Json& config,
                             const std::filesystem::path& weights);

}  // namespace kvlens
