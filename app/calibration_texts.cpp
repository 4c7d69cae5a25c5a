#include "app/calibration_texts.h"

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/model/capture/capture_file.h"
#include "core/model/forward/forward.h"

namespace kvlens {

std::vector<CalibrationText> calibration_texts(const CalibrationRequest& request, Device device,
                                               std::vector<std::string>& notes,
                                               const Progress& progress) {
  std::vector<CalibrationText> texts;
  std::vector<std::pair<std::string, PreparedRun>> runs;
  const auto prepare = [&](const std::string& name, const std::string& text) {
    runs.emplace_back(name, prepare_run({.model = request.model.value_or(""),
                                         .text = text,
                                         .tokens = request.tokens,
                                         .dtype = request.dtype},
                                        Reach::cache, progress));
    for (const std::string& note : runs.back().second.notes)
      notes.push_back(fmt::format("{}: {}", name, note));
  };
  for (const std::filesystem::path file : request.files) {
    // The name alone goes into the preset, which may be passed on.
    if (!request.model || looks_like_capture(file)) {
      texts.push_back({file.filename(), read_capture(file, progress)});
      continue;
    }
    const std::string text = read_text(file);
    if (trimmed(text).empty()) throw InputError("{}: the text is empty", file.string());
    prepare(file.filename(), text);
  }
  if (request.files.empty()) prepare(kSampleName, std::string(sample_text()));
  for (const auto& [name, run] : runs)
    texts.push_back({name, capture_model(run, device, progress)});
  return texts;
}

}  // namespace kvlens
