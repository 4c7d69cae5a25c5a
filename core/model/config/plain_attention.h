#pragma once

// Whether a config of an unknown type can be sized by the usual meaning of its keys. A key must be
// known to be harmless; any other that is set may change the cache's layout.

#include <optional>
#include <string>

#include "core/base/json.h"

namespace kvlens {

/// A clause that names the keys in the way. Nothing if each layer has a cache of keys and values,
/// for all tokens or for a window. A nested config leaves out what equals its class's default.
std::optional<std::string> why_not_plain_attention(const Json& config, bool is_nested);

/// The same of the settings around a `text_config`.
std::optional<std::string> why_not_plain_wrapper(const Json& file);

}  // namespace kvlens
