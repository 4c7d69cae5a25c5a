#pragma once

#include <vector>

#include "views/panels/typed_box.h"

namespace kvlens {

/// The built-in presets of one engine or, of those that are named after none, of one kind.
struct PresetGroup {
  QString title;
  std::vector<size_t> members;  ///< indices into `builtin_presets`
};
std::vector<PresetGroup> preset_groups();

/// Lists the built-in presets by group, each with its description. Typing narrows the list to those
/// that have every typed word in their name, group or description.
class PresetPicker : public TypedBox {
 public:
  /// The title of a row's group. The first row of each group is drawn with it as a heading.
  static constexpr int kGroupRole = Qt::UserRole + 1;
  static constexpr int kDescriptionRole = Qt::AccessibleDescriptionRole;

  PresetPicker();

 protected:
  /// Words of a search stand for its only match, and for nothing if it has several.
  std::optional<QString> meaning_of(const QString& typed) const override;
};

}  // namespace kvlens
