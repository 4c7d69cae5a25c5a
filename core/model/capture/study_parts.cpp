#include "core/model/capture/study_parts.h"

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/model/capture/saved_shape.h"

namespace kvlens {

std::optional<StudyParts> study_parts(const Safetensors& content, const std::string& origin,
                                      const char* version_key) {
  if (!content.metadata.contains(version_key)) return std::nullopt;
  const std::string& written = content.metadata.at(version_key);
  const std::optional<int64_t> version = parse_integer(written);
  if (version < 1) throw InputError("{}: '{}' is not a valid format version", origin, version_key);
  if (version > kNewestFormat) {
    throw InputError(
        "{}: this study has format version {}, but this KV Lens reads up to version {}; update KV "
        "Lens",
        origin, written, kNewestFormat);
  }
  const auto part = [&](const char* name) {
    if (!content.tensors.contains(name)) throw InputError("{}: the study lacks {}", origin, name);
    return content.tensors.at(name).data();
  };
  return StudyParts{.numbers = part(kStudyNumbersTensor), .json = part(kStudyJsonTensor)};
}

}  // namespace kvlens
