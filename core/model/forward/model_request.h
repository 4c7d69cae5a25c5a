#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/progress.h"
#include "core/base/tensor.h"
#include "core/model/corpus/corpus_reader.h"
#include "core/model/weights/checkpoint.h"

namespace kvlens {

constexpr int64_t kDefaultTokens = 2048;
constexpr int64_t kDefaultQueries = 64;
/// Read beyond the judged tokens, for fits.
constexpr int64_t kSpareTokens = 2048;

struct ModelRequest {
  std::string model;                                      ///< see `ModelSource`
  std::vector<TextFile> texts{};                          ///< with none, the model-written sample
  std::optional<std::filesystem::path> token_ids_file{};  ///< replaces the texts
  /// At most. By default all ids, or enough text to score `kDefaultTokens`.
  std::optional<int64_t> tokens{};
  std::optional<int64_t> queries{};  ///< by default `kDefaultQueries`, all in the second half
  /// By default float32, but a KL is measured in a faster dtype where that is exact enough.
  std::optional<DType> dtype{};
  bool scores_prompts = false;  ///< of chats, and not only the assistant's turns

  DType dtype_or_default() const { return dtype.value_or(DType::float32); }
  bool is_built_in() const { return texts.empty() && !token_ids_file; }
  bool operator==(const ModelRequest&) const = default;
};

/// A model that was found, opened and checked. Its weights have not been read.
struct ModelFiles {
  std::string config_text;
  DecoderConfig config;
  std::filesystem::path folder;  ///< or its GGUF
  Checkpoint checkpoint;
  std::shared_ptr<const Tokenizer> tokenizer;  ///< null if it has none that we read
  DType dtype = DType::float32;
  std::function<ChatTemplate()> chat_template{};

  /// Throws `InputError` if the tokenizer has given an id that the model lacks.
  void check_ids(std::span<const int64_t> ids) const;
  /// These two throw `InputError` if there is no tokenizer. `use` says what needs it.
  const Tokenizer& required_tokenizer(std::string_view use) const;
  Corpus tokenized(std::string_view text, std::string name) const;
  CorpusModel for_corpus() const;
};

struct DocumentToCapture {
  std::vector<int64_t> ids;
  std::vector<int64_t> query_positions;
};

struct PreparedRun {
  ModelFiles model;
  Corpus corpus;    ///< with more than `used`, for fits and searches
  TokenRange used;  ///< for a capture, the start of one document
  std::vector<int64_t> query_positions;
  std::vector<std::string> notes;  ///< where the run differs from what was asked
  std::string exact_model{};       ///< see `ModelAddress::exact`
};

/// Finds every error that can be found before the weights are read, the cheapest first. A capture
/// must fit the model's context; logits can be had for any length, window by window.
PreparedRun prepare_run(const ModelRequest& request, ModelOutput reach,
                        const Progress& progress = {});

/// The same corpus as `prepare_run` reads, as far as this need.
Corpus read_corpus(const ModelRequest& request, const ModelFiles& model, ModelOutput reach,
                   CorpusNeed need, const Progress& progress);

/// Evenly spaced up to the last token: over the second half, or further back if they need the room.
std::vector<int64_t> spread_queries(int64_t tokens, std::optional<int64_t> count);

}  // namespace kvlens
