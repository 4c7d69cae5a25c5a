#include "core/deploy/import/audit.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/text.h"

namespace kvlens {
namespace {

// No model's keys or values call for a step outside these, but leftover memory often lies there.
constexpr float kLeastLikelyScale = 1e-9F;
constexpr float kGreatestLikelyScale = 1e4F;

template <typename Key>
int line_or(const std::map<Key, int>& lines, const Key& key, int fallback) {
  const auto found = lines.find(key);
  return found == lines.end() ? fallback : found->second;
}

class Auditor {
 public:
  Auditor(const Imported& imported, const ModelShape& shape)
      : imported_(imported),
        shape_(shape),
        plan_(resolve(imported.preset, shape)),
        diagnostics_(imported.diagnostics) {}

  std::vector<Diagnostic> run() {
    check_selectors(imported_.preset.ignore, "ignore");
    for (const Override& override : imported_.preset.overrides)
      check_selectors(override.layers, "overrides");
    for (const Side side : kSides) check_saved_scales(side);
    check_default_scales();
    std::ranges::stable_sort(diagnostics_, {}, [](const Diagnostic& diagnostic) {
      return std::tie(diagnostic.file, diagnostic.line);
    });
    return diagnostics_;
  }

 private:
  std::string file() const { return imported_.source ? imported_.source->path : ""; }

  void check_selectors(const LayerList& list, std::string_view role) {
    for (const LayerSelector& selector : list) {
      const int line = line_or(imported_.lines.selectors, selector.text(), 0);
      if (const auto warning = selector_warning(selector, role, shape_))
        diagnostics_.push_back({line > 0 ? file() : "", line, *warning});
    }
  }

  void check_saved_scales(Side side) {
    const SourceLines& lines = imported_.lines;
    std::map<std::tuple<int, Diagnostic::Kind, std::string>, std::vector<LayerIndex>> found;
    for (const LayerPlan& layer : plan_.layers) {
      const SharedCalibration saved =
          calibration_for(imported_.preset, layer.shape.index, side, layer.codecs[side]);
      if (!saved || layer.ignored) continue;
      const auto note = [&](Diagnostic::Kind kind, const std::string& words) {
        found[{line_or(lines.scales[side], layer.shape.index, lines.calibration[side]), kind,
               words}]
            .push_back(layer.shape.index);
      };
      if (const auto problem = saved_fit_error(*saved, layer.shape)) {
        note(Diagnostic::Kind::error, *problem);
        continue;
      }
      const std::vector<float>& scales = saved->layers.at(layer.shape.index).scale;
      if (scales.empty() || saved->origin != FitOrigin::loaded) continue;
      const auto [least, greatest] = std::ranges::minmax(scales);
      if (least == 1 && greatest == 1)
        note(Diagnostic::Kind::warning,
             "scale is 1, the default, so it was probably never calibrated");
      if (least < kLeastLikelyScale || greatest > kGreatestLikelyScale) {
        note(
            Diagnostic::Kind::warning,
            fmt::format("scale is {:.2g}, which looks like uninitialized memory that was never set",
                        least < kLeastLikelyScale ? least : greatest));
      }
    }
    for (const auto& [key, layers] : found) {
      const auto& [line, kind, words] = key;
      diagnostics_.push_back({lines.scales_file.empty() ? file() : lines.scales_file, line,
                              scale_message(layers, side, words), kind});
    }
  }

  void check_default_scales() {
    const auto assumed = [&](Side side) {
      return layers_where(plan_, [&](const LayerPlan& layer) {
        return !layer.ignored && layer.codecs[side].has_fixed_scale() &&
               !layer.codecs[side].observes_range();
      });
    };
    const BySide<std::vector<LayerIndex>> layers{assumed(Side::key), assumed(Side::value)};
    for (const Side side : kSides) {
      const bool both = layers.key == layers.value;
      if (layers[side].empty() || (both && side == Side::value)) continue;
      diagnostics_.push_back(
          {file(), imported_.lines.codec[side],
           fmt::format(
               "In {}, the {} use FP8's default scale of 1. No scales were loaded or calibrated.",
               layer_list(layers[side]),
               both ? "keys and values" : fmt::format("{}s", name_of(side)))});
    }
  }

  const Imported& imported_;
  const ModelShape& shape_;
  Plan plan_;
  std::vector<Diagnostic> diagnostics_;
};

}  // namespace

std::vector<Diagnostic> audit(const Imported& imported, const ModelShape& shape) {
  return Auditor(imported, shape).run();
}

Plan audited_plan(const Imported& imported, const ModelShape& shape) {
  Plan plan = resolve(imported.preset, shape);
  if (!imported.source) return plan;
  std::vector<std::string> warnings;
  plan.fit_errors.clear();
  for (const Diagnostic& diagnostic : audit(imported, shape)) {
    std::erase(plan.warnings, diagnostic.text);
    (diagnostic.kind == Diagnostic::Kind::error ? plan.fit_errors : warnings)
        .push_back(diagnostic.located());
  }
  plan.warnings.insert(plan.warnings.begin(), warnings.begin(), warnings.end());
  return plan;
}

}  // namespace kvlens
