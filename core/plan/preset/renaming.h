#pragma once

#include <span>
#include <string_view>

#include "core/base/model_shape.h"
#include "core/plan/preset/preset.h"

namespace kvlens {

/// One of the `compared` presets under a new name, without the blanks around it. Throws
/// `InputError` if the name is empty, is another's, or is that of a built-in with other settings.
Preset renamed(std::span<const Preset> compared, size_t index, std::string_view name,
               const ModelShape& shape);

}  // namespace kvlens
