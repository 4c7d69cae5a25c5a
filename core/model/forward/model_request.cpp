#include "core/model/forward/model_request.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/model/tokenizer/tokenizer.h"
#include "core/model/weights/model_source.h"
#include "core/model/weights/weight_facts.h"

namespace kvlens {
namespace {

std::vector<int64_t> read_token_ids(const std::filesystem::path& file, int64_t vocabulary) {
  const Json list = Json::read(file, kMaxTokens);
  std::vector<int64_t> ids(list.size());
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = list[i].integer(0, vocabulary - 1);
  if (ids.empty()) list.fail("the list is empty");
  return ids;
}

std::shared_ptr<const Tokenizer> tokenizer_of(const ModelSource& source) {
  return std::make_shared<const Tokenizer>(source.tokenizer());
}

Passage passage_of(const ModelRequest& request, const ModelSource& source, ModelOutput reach,
                   ModelFiles& model, const Progress& progress) {
  if (!request.token_ids_file) {
    if (trimmed(request.text).empty()) throw InputError("the text is empty");
    model.tokenizer = tokenizer_of(source);
    return model.tokenized(request.text, request.text_name, progress);
  }
  Passage passage{request.token_ids_file->filename(),
                  read_token_ids(*request.token_ids_file, model.config.vocabulary)};
  if (reach == ModelOutput::cache) return passage;
  try {
    model.tokenizer = tokenizer_of(source);
    const std::vector<int64_t>& prefix = model.tokenizer->prefix();
    if (std::ranges::mismatch(prefix, passage.ids).in1 == prefix.end())
      passage.bos_prefix = std::ssize(prefix);
    model.tokenized(sample_text(), kSampleName);
  } catch (const InputError&) {  // ids are how a model with another kind of tokenizer is run
    model.tokenizer.reset();
  }
  return passage;
}

/// All but the weights.
PreparedRun checked_run(const ModelRequest& request, const ModelSource& source, ModelOutput reach,
                        const Progress& progress) {
  const Json config = source.config_to_run();
  PreparedRun run;
  ModelFiles& model = run.model;
  model.config = read_decoder_config(config, source.name());
  model.config_text = without_secrets(config.dump());
  model.dtype = request.dtype;
  run.notes = model.config.quantization.notes;

  run.passage = passage_of(request, source, reach, model, progress);
  const int64_t available = run.passage.size();
  const int64_t most = reach == ModelOutput::cache ? model.config.shape.context : kMaxTokens;
  const int64_t wanted = request.tokens.value_or(
      request.token_ids_file ? available : std::min({available, kDefaultTokens, most}));
  run.tokens = std::min(wanted, available);
  if (run.tokens > most) {
    throw InputError("{}: {} tokens exceed the model's maximum context of {}; use fewer tokens",
                     source.name(), run.tokens, most);
  }
  if (run.tokens < available) {
    run.notes.push_back(
        fmt::format("Only the first {} of {} tokens were used.", run.tokens, available));
  } else if (run.tokens < wanted) {
    run.notes.push_back(fmt::format("The input has only {} tokens, not {}.", available, wanted));
  }
  run.query_positions = spread_queries(run.tokens, request.queries);
  return run;
}

}  // namespace

const Tokenizer& ModelFiles::required_tokenizer(std::string_view use) const {
  if (tokenizer) return *tokenizer;
  throw InputError("{}: {} needs a tokenizer, but this model has none that KV Lens reads",
                   config.shape.name, use);
}

Passage ModelFiles::tokenized(std::string_view text, std::string name,
                              const Progress& progress) const {
  const Tokenizer& encoder = required_tokenizer(name);
  Passage passage{std::move(name), encoder.encode(text, progress), std::ssize(encoder.prefix())};
  if (passage.ids.empty())
    throw InputError("{}: its tokenizer finds no tokens in the text", config.shape.name);
  check_ids(passage.ids);
  return passage;
}

void ModelFiles::check_ids(std::span<const int64_t> ids) const {
  if (ids.empty()) return;
  if (const int64_t largest = std::ranges::max(ids); largest >= config.vocabulary) {
    throw InputError("{}: its tokenizer gives token {}, but the model's vocab_size is {}",
                     config.shape.name, largest, config.vocabulary);
  }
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
