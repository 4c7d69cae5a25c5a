#pragma once

// What the codec editor calls the things that a preset's YAML spells as keys.

#include <QStringList>

#include "core/runtime/codec/codec_options.h"

namespace kvlens {

/// In the order of `Code`.
QStringList code_titles();
/// In the order of `RotationChoice`.
QStringList rotation_titles();
QString title_of(ScaleRule scale);

/// An option that has no title yet is named after its key.
QString title_of(const CodecOption& option);
QStringList choice_titles(const CodecOption& option);
/// A sentence on what the option needs of the codec, in the editor's words.
QString requirement_of(const CodecOption& option);

/// The tooltip of a field: what it does, and its key in the YAML.
QString codec_help(const QString& help, std::string_view key);

}  // namespace kvlens
