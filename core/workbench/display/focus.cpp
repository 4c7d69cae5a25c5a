#include "core/workbench/display/focus.h"

#include <fmt/core.h>

#include "core/base/text.h"

namespace kvlens {

LayerIndex Focus::attending_layer() const {
  const LayerShape& shape = layer().shape;
  const int reader = selection.reader_in(shape);
  return reader == 0 ? shape.index : shape.readers[reader - 1].index;
}

std::string Focus::place() const {
  const LayerShape& shape = layer().shape;
  if (shape.mla) return fmt::format("Layer {}, {}", shape.index, title(selection.side));
  return fmt::format("Layer {}, KV head {}, {}", shape.index, shape.kv_head_of(selection.head),
                     lower_case(title(selection.side)));
}

std::string Focus::provenance() const { return capture_provenance(tokens, device); }

std::string Focus::calibration_note(FitUse use) const {
  const std::string words = describe(use, layer(), selection.side);
  return words.empty() ? "" : fmt::format("{}: {}.", title(selection.side), words);
}

std::string Focus::ignored_note() const {
  if (!layer().ignored || !codec().is_lossy()) return {};
  return fmt::format(
      "Layer {} is ignored, so it stays unquantized. This shows what quantizing it would do.",
      layer().shape.index);
}

std::string capture_provenance(int64_t tokens, const std::string& device) {
  return fmt::format("Measured on {} captured tokens, on {}.", tokens, device);
}

}  // namespace kvlens
