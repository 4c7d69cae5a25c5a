#pragma once

// What a model's layers are.

#include "core/workbench/display/layer_stack.h"
#include "core/workbench/display/table.h"

namespace kvlens {

/// "Of 64 layers, 16 have a KV cache."
std::string layer_count_sentence(const ModelShape& shape);

/// A row for each kind of layer: which they are, and what each holds.
Table layer_kind_table(const ModelShape& shape);

/// Starts a table that has a row for each of `stack.rows()`: with the layers' indices and, unless
/// all are alike, their kinds. Gives those rows.
std::vector<StackLayer> add_layer_columns(Table& table, const Plan& plan);
/// Adds a column that has cells only for layers with a cache of their own.
void add_cache_column(Table& table, Column column, std::span<const StackLayer> rows,
                      const std::function<Cell(CacheSlot)>& cell_of);

}  // namespace kvlens
