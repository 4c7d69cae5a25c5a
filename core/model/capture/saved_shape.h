#pragma once

// What captures and studies both need in order to save a model's shape.

#include "core/base/json.h"
#include "core/base/model_shape.h"

namespace kvlens {

constexpr size_t kLongestModuleName = 256;
/// Of captures and of studies.
constexpr int kNewestFormat = 2;

/// The oldest version of either format that holds the shape. A reader of version 1 would pass over
/// shared, chunked, sparse and assumed caches, and give wrong figures.
int format_version_for(const ModelShape& shape);

/// Nothing if the config is not one that KV Lens reads.
std::optional<ModelShape> shape_in(const Json& config);
/// Fills in what a hybrid's file does not say of its recurrent layers, from its config's shape.
void add_recurrence(const ModelShape& of_config, ModelShape& shape);

/// Why the readers and recurrent layers cannot be as listed, if they cannot.
std::optional<std::string> layer_list_problem(const ModelShape& shape);
/// How many layers with no cache of their own the shape lists.
int listed_uncached_layers(const ModelShape& shape);

}  // namespace kvlens
