#pragma once

// The JSON under a capture's `kvlens` metadata key.

#include <set>

#include "core/base/json.h"
#include "core/model/capture/capture.h"

namespace kvlens {

constexpr const char* kCaptureMetadataKey = "kvlens";

std::string default_module_name(LayerIndex index);
/// Throws if a newer KV Lens wrote the capture.
void check_capture_version(const Json& metadata);
std::set<LayerIndex> mla_layers(const Json& metadata);
/// Replaces the defaults in `capture` with what the metadata states.
void apply_capture_metadata(const Json& metadata, Capture& capture);
std::string capture_metadata(const Capture& capture);

}  // namespace kvlens
