#include "core/plan/preset/renaming.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/plan/preset/preset_library.h"

namespace kvlens {

Preset renamed(std::span<const Preset> compared, size_t index, std::string_view name,
               const ModelShape& shape) {
  Preset preset = compared[index];
  name = trimmed(name);
  if (name == preset.name) return preset;
  if (name.empty()) throw InputError("A preset needs a name. Type one.");
  if (std::ranges::any_of(name, [](unsigned char letter) { return letter < ' '; }))
    throw InputError("A name must be one line of text, with no tabs.");
  if (std::ranges::count(compared, name, &Preset::name) > 0)
    throw InputError("Another preset is already named “{}”. Choose a different name.", name);
  preset.name = name;
  if (as_edited(preset, shape).name != name) {
    throw InputError("“{}” names a built-in preset with other settings. Choose a different name.",
                     name);
  }
  return preset;
}

}  // namespace kvlens
