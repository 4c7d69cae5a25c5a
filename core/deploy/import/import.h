#pragma once

#include <optional>

#include "core/plan/preset/preset.h"
#include "core/plan/preset/source_file.h"

namespace kvlens {

/// Something in a source that does not do what it seems to.
struct Finding {
  enum class Kind {
    warning,
    about_ignoring,  ///< a warning that another ignore list makes moot
    fault,           ///< nothing can be measured or exported
  };

  std::string file;
  int line = 0;  ///< 0 if it has none
  std::string text;
  Kind kind = Kind::warning;

  /// "recipe.yaml:4: ..."
  std::string located() const;
};

/// A preset from a file in any format that we read.
struct Imported {
  Preset preset;
  std::optional<SourceFile> source{};  ///< nothing for a built-in
  SourceLines lines{};
  std::vector<Finding>
      findings{};  ///< about the format itself; `audit` adds those that any preset can have

  bool is_foreign() const { return source && source->format != "kvlens"; }
};

/// Tells the format from the content. Throws `InputError` if the file has no KV settings, or some
/// that we cannot represent. That never depends on the model, which may have no layers yet; what
/// does not fit the model is a finding.
Imported import_preset(SourceFile file, const ModelShape& shape);

/// The same preset, read again as it is meant for this model.
Imported for_model(const Imported& preset, const ModelShape& shape);

/// A built-in's name, a file, a folder that holds such a file, or a codec's name for both sides.
/// A file is read once, so it may be a pipe.
Imported load_preset(const std::string& name_or_path, const ModelShape& shape = {});

}  // namespace kvlens
