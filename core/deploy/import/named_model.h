#pragma once

#include <filesystem>
#include <string>

#include "core/deploy/engines/common/imported.h"

namespace kvlens {

/// The GGUF that a llama.cpp config serves, or that a script or a Modelfile gives to Ollama, as
/// `ModelSource` takes it. A relative path, or one inside a container, is also looked for beside
/// the config and among the downloaded models. Empty if the file names none, or several.
/// `server` is what importing the file gave, if anything.
std::string gguf_named_in(const SourceFile& file, const std::optional<ServerSetup>& server);

/// The same, but empty unless that GGUF is on this disk.
std::string gguf_on_disk_for(const SourceFile& file, const std::optional<ServerSetup>& server);

/// `model`, unless that is such a config: then the GGUF that it names. Throws `InputError` if that
/// file cannot be found.
std::string model_behind(const std::string& model, const std::string& server = {});

}  // namespace kvlens
