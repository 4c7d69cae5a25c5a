#include "core/model/forward/model_request.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/model/corpus/vocabulary.h"
#include "core/model/tokenizer/tokenizer.h"
#include "core/model/weights/model_source.h"
#include "core/model/weights/weight_facts.h"

namespace kvlens {
namespace {

/// A capture is of the longest document among so many tokens.
constexpr int64_t kTokensToChooseFrom = 8192;

std::shared_ptr<const Tokenizer> tokenizer_of(const ModelSource& source) {
  return std::make_shared<const Tokenizer>(source.tokenizer());
}

/// Ids are how a model with another kind of tokenizer is run.
void try_tokenizer(const ModelSource& source, ModelFiles& model) {
  try {
    model.tokenizer = tokenizer_of(source);
    model.tokenized(sample_text(), kSampleName);
  } catch (const InputError&) {
    model.tokenizer.reset();
  }
}

void note_tokens_used(int64_t available, bool is_whole, std::optional<int64_t> wanted,
                      PreparedRun& run) {
  const int64_t used = run.used.size();
  if (used < available || !is_whole) {
    run.notes.push_back(fmt::format("Only the first {} {}tokens were used.", used,
                                    is_whole ? fmt::format("of {} ", available) : ""));
  } else if (used < wanted) {
    run.notes.push_back(fmt::format("The input has only {} tokens, not {}.", available, *wanted));
  }
}

void choose_captured(const ModelRequest& request, PreparedRun& run) {
  const ModelShape& shape = run.model.config.shape;
  const Corpus& corpus = run.corpus;
  const int64_t most = request.tokens.value_or(
      request.token_ids_file ? corpus.size() : std::min(kDefaultTokens, shape.context));
  const CorpusDocument& longest = *std::ranges::max_element(
      corpus.documents, {},
      [=](const CorpusDocument& one) { return std::min(one.tokens.size(), most); });
  const TokenRange own = longest.tokens;
  run.used = {own.begin, own.begin + std::min(own.size(), most)};
  if (run.used.size() > shape.context) {
    throw InputError("{}: {} tokens exceed the model's maximum context of {}; use fewer tokens",
                     shape.name, run.used.size(), shape.context);
  }
  if (corpus.documents.size() == 1)
    return note_tokens_used(own.size(), corpus.is_whole, request.tokens, run);
  run.notes.push_back(fmt::format(
      "A capture holds one document: {} tokens of {}, the longest of {}{}.", run.used.size(),
      longest.name, corpus.is_whole ? "" : "the first ", corpus.documents.size()));
}

void choose_judged(const ModelRequest& request, PreparedRun& run) {
  const Corpus& corpus = run.corpus;
  run.used = {0, std::min(request.tokens.value_or(kMaxTokens), corpus.size())};
  if (!request.tokens && !request.token_ids_file) {
    const int64_t end = corpus.start_with(kDefaultTokens, corpus.all()).end;
    if (corpus.scored_count({end, corpus.size()}) > 0) run.used.end = end;
  }
  note_tokens_used(corpus.size(), corpus.is_whole, request.tokens, run);
}

/// All but the weights.
PreparedRun checked_run(const ModelRequest& request, const ModelSource& source, ModelOutput reach,
                        const Progress& progress) {
  const Json config = source.config_to_run();
  PreparedRun run;
  ModelFiles& model = run.model;
  model.config = read_decoder_config(config, source.name());
  model.config_text = without_secrets(config.dump());
  model.dtype = request.dtype_or_default();
  run.notes = model.config.quantization.notes;

  model.chat_template = [source = source.unattended()] { return source.chat_template(); };

  if (!request.token_ids_file) model.tokenizer = tokenizer_of(source);
  if (request.token_ids_file && reach == ModelOutput::logits) try_tokenizer(source, model);
  const int64_t tokens = request.tokens.value_or(kDefaultTokens);
  const CorpusNeed need =
      reach == ModelOutput::cache
          ? CorpusNeed{std::max(tokens, kTokensToChooseFrom)}
          : CorpusNeed{tokens + kSpareTokens, kDefaultTokens + kSpareTokens, 0, tokens};
  run.corpus = read_corpus(request, model, reach, need, progress);
  reach == ModelOutput::cache ? choose_captured(request, run) : choose_judged(request, run);
  run.query_positions = spread_queries(run.used.size(), request.queries);
  return run;
}

}  // namespace

const Tokenizer& ModelFiles::required_tokenizer(std::string_view use) const {
  if (tokenizer) return *tokenizer;
  throw InputError("{}: {} needs a tokenizer, but this model has none that KV Lens reads",
                   config.shape.name, use);
}

CorpusModel ModelFiles::for_corpus() const {
  return {config.shape.name, config.vocabulary, config.shape.context, tokenizer, chat_template};
}

Corpus ModelFiles::tokenized(std::string_view text, std::string name) const {
  required_tokenizer(name);
  Corpus corpus = read_corpus(std::array{TextFile{std::move(name), std::string(text)}},
                              for_corpus(), {kMaxTokens}, false, {});
  corpus.is_built_in = true;
  return corpus;
}

Corpus read_corpus(const ModelRequest& request, const ModelFiles& model, ModelOutput reach,
                   CorpusNeed need, const Progress& progress) {
  if (request.token_ids_file) return read_token_ids(*request.token_ids_file, model.for_corpus());
  if (request.is_built_in()) {
    // Codecs are calibrated on the sample, so a longer text that shares nothing with it judges
    // them.
    return reach == ModelOutput::cache ? model.tokenized(sample_text(), kSampleName)
                                       : model.tokenized(anthology_text(), kAnthologyName);
  }
  if (std::ranges::all_of(request.texts,
                          [](const TextFile& file) { return trimmed(file.content).empty(); }))
    throw InputError("the text is empty");
  return read_corpus(request.texts, model.for_corpus(), need, request.scores_prompts, progress);
}

void ModelFiles::check_ids(std::span<const int64_t> ids) const {
  check_vocabulary(ids, config.shape.name, config.vocabulary);
}

std::vector<int64_t> spread_queries(int64_t tokens, std::optional<int64_t> count) {
  const int64_t half = tokens - tokens / 2;
  const int64_t queries = count ? std::min(*count, tokens) : std::min(kDefaultQueries, half);
  const int64_t span = std::max(half, queries);
  std::vector<int64_t> positions;
  for (int64_t i = 1; i <= queries; ++i)
    positions.push_back(tokens - span + i * span / queries - 1);
  return positions;
}

PreparedRun prepare_run(const ModelRequest& request, ModelOutput reach, const Progress& progress) {
  ModelSource source(request.model, progress);
  PreparedRun run = checked_run(request, source, reach, progress);
  if (source.download_gguf()) run = checked_run(request, source, reach, progress);
  ModelFiles& model = run.model;
  model.folder = source.weights();
  model.checkpoint = open_checkpoint(model.folder, model.config, reach);
  model.config.shape = with_weight_facts(model.config.shape, source.config(), model.folder);
  run.exact_model = source.address().exact();
  return run;
}

}  // namespace kvlens
