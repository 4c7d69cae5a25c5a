#include "core/workbench/calibration_part.h"

#include <algorithm>

#include "core/measure/calibration/calibrator.h"

namespace kvlens {
namespace {

/// The first documents of a run's corpus, with at most so many tokens in all.
std::vector<TokenRange> documents_to_capture(const PreparedRun& run, std::optional<int64_t> tokens,
                                             std::vector<std::string>& notes) {
  const Corpus& corpus = run.corpus;
  if (corpus.documents.size() == 1) {
    const size_t about_model = run.model.config.quantization.notes.size();
    for (const std::string& note : std::span(run.notes).subspan(about_model))
      notes.push_back(fmt::format("{}: {}", corpus.name, note));
    return {run.used};
  }
  const int64_t most = std::min(tokens.value_or(kDefaultTokens), corpus.size());
  std::vector<TokenRange> documents;
  for (const CorpusDocument& document : corpus.documents) {
    const auto [begin, end] = document.tokens;
    if (begin >= most) break;
    documents.push_back({begin, std::min({end, most, begin + run.model.config.shape.context})});
  }
  if (most < corpus.size() || !corpus.is_whole)
    notes.push_back(fmt::format("{}: Only the first {} tokens were used.", corpus.name, most));
  return documents;
}

}  // namespace

CalibrationFiles read_each_text(const Paths& paths, std::optional<int64_t> tokens,
                                std::vector<std::string>& notes) {
  CalibrationFiles texts(paths.empty() ? 1 : 0);
  for (const std::filesystem::path& path : paths) {
    ReadTexts read = read_texts({path}, tokens);
    std::ranges::move(read.notes, std::back_inserter(notes));
    texts.push_back(std::move(read.files));
  }
  return texts;
}

CalibrationPart capture_for_calibration(Compute& compute, ModelRequest model,
                                        const CalibrationFiles& texts, Shard shard,
                                        const Progress& progress) {
  CalibrationPart part;
  ModelFiles files;
  std::vector<std::vector<int64_t>> documents;
  std::vector<int64_t> lengths;
  for (const std::vector<TextFile>& text : texts) {
    model.texts = text;
    PreparedRun run = prepare_run(model, ModelOutput::cache, progress);
    if (part.texts.empty()) part.notes = run.model.config.quantization.notes;
    const std::vector<TokenRange> own = documents_to_capture(run, model.tokens, part.notes);
    for (const TokenRange range : own)
      lengths.push_back(std::ssize(documents.emplace_back(run.corpus.window(range).ids)));
    part.texts.push_back({run.corpus.name, std::ssize(own)});
    files = std::move(run.model);
  }
  const std::vector<int64_t> own = shard.items(lengths);
  std::vector<std::vector<int64_t>> wanted(own.size());
  std::ranges::transform(own, wanted.begin(), [&](int64_t i) { return documents[i]; });
  std::vector<Capture> captures = capture_for_fits(*compute.load_model(files), wanted, progress);
  for (size_t i = 0; i < own.size(); ++i) part.captures[own[i]] = std::move(captures[i]);
  return part;
}

std::vector<CalibrationText> texts_of(const CalibrationPart& whole) {
  std::vector<CalibrationText> texts;
  int64_t next = 0;
  for (const auto& [name, documents] : whole.texts) {
    CalibrationText& text = texts.emplace_back(CalibrationText{name, {}});
    while (std::ssize(text.documents) < documents)
      text.documents.push_back(whole.captures.at(next++));
  }
  return texts;
}

}  // namespace kvlens
