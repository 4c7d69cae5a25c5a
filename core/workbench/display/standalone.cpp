#include "core/workbench/display/standalone.h"

#include "core/workbench/display/format.h"

namespace kvlens {
namespace {

/// The title, followed by whatever of the subject it does not say yet.
std::string title_with(const std::string& title, const FigureSubject& subject) {
  std::vector<std::string> parts{subject.place};
  for (const NamedPreset& preset : subject.presets) parts.push_back(preset.label);
  std::erase_if(parts, [&](const std::string& part) { return title.find(part) != title.npos; });
  return parts.empty() ? title : title + " | " + joined_distinct(parts, "; ");
}

/// Turns "A, measured" into "A · fp8, measured". False if no entry is called by that letter.
bool spell_out(const NamedPreset& preset, std::vector<LegendEntry>& legend) {
  const std::string letter = preset_letter(preset.index);
  bool is_named = false;
  for (LegendEntry& entry : legend) {
    if (entry.colour.preset_index() != preset.index ||
        entry.name.substr(0, entry.name.find_first_of(" ,:")) != letter)
      continue;
    entry.name.replace(0, letter.size(), preset.label);
    is_named = true;
  }
  return is_named;
}

}  // namespace

Chart standalone(Chart chart) {
  chart.hint.clear();
  std::erase_if(chart.shades, [](const ShadedRanges& shade) {
    return shade.is_selection || shade.ranges.empty();
  });
  std::vector<LegendEntry> legend = chart.legend_entries();
  FigureSubject rest{.place = chart.subject.place};
  for (const NamedPreset& preset : chart.subject.presets) {
    if (!spell_out(preset, legend)) rest.presets.push_back(preset);
  }
  // Several presets are told apart by their colours, which a title cannot show.
  if (chart.subject.presets.size() > 1) {
    auto next = legend.begin();
    for (const NamedPreset& preset : rest.presets)
      next = legend.insert(next, {"█", Colour::preset(preset.index), preset.label}) + 1;
    rest.presets.clear();
  }
  chart.custom_legend = std::move(legend);
  chart.title = title_with(chart.title, rest);
  chart.subject = {};
  return chart;
}

Map standalone(Map map) {
  map.selected.reset();
  map.linked.clear();
  map.shows_scale = true;
  map.shows_ribbon_legend = true;
  map.title = title_with(map.title, map.subject);
  map.subject = {};
  return map;
}

}  // namespace kvlens
