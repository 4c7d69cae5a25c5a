#include "core/model/capture_request.h"

#include <algorithm>

#include "core/base/embedded.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/capture/capture_file.h"
#include "core/model/model_source.h"
#include "core/tokenizer/tokenizer.h"

namespace kvlens {
namespace {

std::vector<int64_t> read_token_ids(const std::filesystem::path& file, int64_t vocabulary) {
  const Json list = Json::read(file);
  std::vector<int64_t> ids;
  for (const Json& id : list.items()) ids.push_back(id.integer(0, vocabulary - 1));
  if (ids.empty()) list.fail("the list is empty");
  return ids;
}

std::vector<int64_t> tokenize(const std::string& text, const ModelSource& source,
                              int64_t vocabulary, const Progress& progress) {
  if (trimmed(text).empty()) throw InputError("the text is empty");
  const std::filesystem::path file = source.tokenizer_file();
  std::vector<int64_t> ids = Tokenizer(Json::read(file)).encode(text, progress);
  if (ids.empty()) throw InputError("{}: the text gives no tokens", file.string());
  if (const int64_t largest = std::ranges::max(ids); largest >= vocabulary) {
    throw InputError("{}: it gives token {}, but the model's vocab_size is {}", file.string(),
                     largest, vocabulary);
  }
  return ids;
}

}  // namespace

std::vector<int64_t> spread_queries(int64_t tokens, std::optional<int64_t> count) {
  const int64_t half = tokens - tokens / 2;
  const int64_t queries = count ? std::min(*count, tokens) : std::min(kDefaultQueries, half);
  const int64_t span = std::max(half, queries);
  std::vector<int64_t> positions;
  for (int64_t i = 1; i <= queries; ++i)
    positions.push_back(tokens - span + i * span / queries - 1);
  return positions;
}

PreparedRun prepare_run(const CaptureRequest& request, const Progress& progress) {
  const ModelSource source(request.model, progress);
  const Json config = Json::read(source.config_file());
  PreparedRun run;
  run.config = read_decoder_config(config, source.name());
  run.config_text = config.dump();
  run.dtype = request.dtype;

  run.token_ids = request.token_ids_file
                      ? read_token_ids(*request.token_ids_file, run.config.vocabulary)
                      : tokenize(request.text, source, run.config.vocabulary, progress);
  const int64_t available = std::ssize(run.token_ids);
  const int64_t context = run.config.shape.context;
  const int64_t wanted = request.tokens.value_or(
      request.token_ids_file ? available : std::min({available, kDefaultTokens, context}));
  const int64_t tokens = std::min(wanted, available);
  if (tokens > context) {
    throw InputError("{}: {} tokens are more than the {} that the model takes; ask for fewer",
                     source.name(), tokens, context);
  }
  if (tokens < available) {
    run.notes.push_back(
        fmt::format("Only the first {} of {} tokens were used.", tokens, available));
  } else if (tokens < wanted) {
    run.notes.push_back(fmt::format("The input has only {} tokens, not {}.", available, wanted));
  }
  run.token_ids.resize(tokens);
  run.query_positions = spread_queries(tokens, request.queries);
  run.checkpoint = open_checkpoint(source.weights_folder(), run.config);
  return run;
}

std::string_view sample_text() { return embedded_texts().front().bytes; }

ModelShape load_model_shape(const std::string& model, const Progress& progress) {
  if (is_capture_file(model)) return read_capture(model, progress).shape;
  const ModelSource source(model, progress);
  return read_model_shape(Json::read(source.config_file()), source.name());
}

}  // namespace kvlens
