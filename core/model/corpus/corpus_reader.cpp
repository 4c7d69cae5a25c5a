#include "core/model/corpus/corpus_reader.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/base/token_ranges.h"
#include "core/model/corpus/vocabulary.h"
#include "core/model/tokenizer/tokenizer.h"

namespace kvlens {
namespace {

constexpr int64_t kUsualTokenBytes = 6;
/// Tokens this near the place where a text was cut may differ from the whole text's.
constexpr int64_t kUnsureTokens = 64;
constexpr size_t kFirstBatch = 64;
constexpr size_t kMostKeysNamed = 8;
constexpr int64_t kMostSharers = 8;
/// Models stop at these to call a tool, and a GGUF does not say so.
constexpr std::array kCallEnds{"<|call|>", "<|eom_id|>", "<|observation|>", "<|tool_response>"};

int64_t common_start(std::span<const int64_t> a, std::span<const int64_t> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

void add_document(Corpus& corpus, CorpusDocument document, const std::vector<int64_t>& ids,
                  const CorpusModel& model) {
  if (ids.empty()) return;
  check_vocabulary(ids, model.name, model.vocabulary);
  if (model.tokenizer) {
    const std::vector<int64_t>& prefix = model.tokenizer->prefix();
    if (common_start(prefix, ids) == std::ssize(prefix)) document.bos_prefix = std::ssize(prefix);
  }
  corpus.add(std::move(document), ids);
}

/// `mask` is a tokenizer's `attention_mask`, whose zeros are padding. It may be absent.
void add_id_lists(Corpus& corpus, const std::string& name, const Json& value, const Json& mask,
                  const CorpusModel& model) {
  if (value.is_object())
    return add_id_lists(corpus, name, token_ids_in(value), value["attention_mask"], model);
  if (value.size() == 0) value.fail("the list is empty");
  const auto mask_at = [&](size_t i) { return mask.is_set() ? mask[i] : mask; };
  if (const Json first = value[size_t{0}]; first.is_list() || first.is_object()) {
    for (size_t i = 0; i < value.size(); ++i)
      add_id_lists(corpus, fmt::format("{}[{}]", name, i), value[i], mask_at(i), model);
    return;
  }
  std::vector<int64_t> ids;
  for (size_t i = 0; i < value.size(); ++i) {
    if (!mask.is_set() || mask_at(i).is_on())
      ids.push_back(value[i].integer(0, model.vocabulary - 1));
  }
  add_document(corpus, {name, {}}, ids, model);
}

[[noreturn]] void refuse_record(const Json& record) {
  std::vector<std::string> keys;
  if (record.is_object()) {
    for (const auto& [key, value] : record.members()) {
      if (keys.size() < kMostKeysNamed) keys.push_back(key.substr(0, 40));
    }
  }
  record.fail(
      fmt::format("expected a record with \"messages\", \"conversations\", \"text\", \"prompt\" or "
                  "\"input_ids\"{}",
                  keys.empty() ? "" : ", but its keys are " + joined(keys)));
}

/// The first of each file, then the second of each, and so on.
std::vector<Record> interleaved_records(std::span<const TextFile> files) {
  std::vector<std::pair<size_t, Record>> ranked;
  for (const TextFile& file : files) {
    size_t rank = 0;
    for (Record& record : records_of(file)) ranked.emplace_back(rank++, std::move(record));
  }
  std::ranges::stable_sort(ranked, {}, &std::pair<size_t, Record>::first);
  std::vector<Record> all;
  all.reserve(ranked.size());
  for (auto& [rank, record] : ranked) all.push_back(std::move(record));
  return all;
}

class CorpusReader {
 public:
  CorpusReader(std::span<const TextFile> files, const CorpusModel& model, CorpusNeed need,
               bool scores_prompts, const Progress& progress)
      : model_(model),
        tokenizer_(*model.tokenizer),
        need_(need),
        progress_(progress),
        records_(interleaved_records(files)),
        corpus_{.name = name_of(files),
                .scores_prompts = scores_prompts,
                .is_whole = std::ranges::none_of(files, &TextFile::is_cut)} {
    const int64_t sharers = std::ranges::count_if(files, [&](const TextFile& file) {
      return std::ssize(file.content) * kMostSharers > kUsualTokenBytes * need.shared;
    });
    if (need.shared > 0 && sharers > 1)
      share_ = std::max(need.shared / std::min(sharers, kMostSharers), kUnsureTokens);
  }

  Corpus read() {
    for (; next_ < records_.size() && !has_enough(); ++next_) {
      const int64_t before = corpus_.size();
      add(records_[next_]);
      scored_ += corpus_.scored_count({before, corpus_.size()});
    }
    corpus_.is_whole &= next_ == records_.size();
    for (const auto& [name, ids] : rests_) add_document(corpus_, {name, {}}, ids, model_);
    if (corpus_.ids.empty())
      throw InputError("{}: its tokenizer finds no tokens in {}", model_.name, corpus_.name);
    return std::move(corpus_);
  }

 private:
  bool has_enough() const {
    return corpus_.size() >= need_.tokens && std::ssize(corpus_.documents) >= need_.documents &&
           (scored_ >= need_.scored ||
            (corpus_.size() >= 8 * need_.scored && 8 * scored_ >= need_.scored));
  }
  /// That any one document can be of use for.
  int64_t most_tokens() const { return std::max(need_.tokens, need_.scored); }

  void add(const Record& record) {
    if (!record.is_json) return add_text(record.name, record.content);
    const Json json = Json::parse(record.content, record.name);
    switch (kind_of(json)) {
      case RecordKind::chat: return add_chat(record.name, rendered(record));
      case RecordKind::completion: return add_completion(record.name, json);
      case RecordKind::text: return add_text(record.name, text_in(json));
      case RecordKind::token_ids: return add_id_lists(corpus_, record.name, json, json, model_);
      case RecordKind::unknown: refuse_record(json);
    }
  }

  void add_text(const std::string& name, std::string_view text) {
    if (trimmed(text).empty()) return;
    const int64_t wanted = most_tokens();
    for (size_t bytes = kUsualTokenBytes * (wanted + kUnsureTokens);; bytes *= 2) {
      std::vector<int64_t> ids = tokenizer_.encode(utf8_start(text, bytes), progress_);
      if (bytes < text.size()) {
        if (std::ssize(ids) < wanted + kUnsureTokens) continue;
        ids.resize(wanted);
        corpus_.is_whole = false;
      }
      if (std::ssize(ids) > share_) {
        std::vector<int64_t>& rest =
            rests_.emplace_back(name + ", continued", tokenizer_.prefix()).second;
        rest.insert(rest.end(), ids.begin() + share_, ids.end());
        ids.resize(share_);
      }
      return add_document(corpus_, {name, {}}, ids, model_);
    }
  }

  void add_completion(const std::string& name, const Json& record) {
    const std::string prompt = record["prompt"].text();
    const std::vector<int64_t> ids =
        tokenizer_.encode(prompt + record["completion"].text(), progress_);
    std::vector<int64_t> asked = tokenizer_.prefix();
    std::ranges::copy(tokenizer_.encode_bare(prompt, progress_), std::back_inserter(asked));
    const TokenRange reply{common_start(asked, ids), std::ssize(ids)};
    add_prompted({name, std::move(asked), prompt}, {reply}, ids);
  }

  void add_chat(const std::string& name, const RenderedChat& chat) {
    // The template writes any BOS itself.
    const std::vector<int64_t> ids = tokenizer_.encode_bare(chat.text, progress_);
    const auto tokens_before = [&](int64_t byte) {
      const std::string_view start = std::string_view(chat.text).substr(0, byte);
      return common_start(ids, tokenizer_.encode_bare(start, progress_));
    };
    std::vector<TokenRange> replies;
    for (const auto& [begin, end] : chat.replies) {
      if (!replies.empty() && replies.back().end >= model_.context) break;
      replies.push_back({tokens_before(begin), tokens_before(end)});
    }
    if (corpus_.stop_ids.empty()) note_stop_ids(chat.turn_end);
    add_prompted({name, tokenizer_.encode_bare(chat.prompt, progress_), chat.question, chat.tools},
                 replies, ids);
  }

  void add_prompted(Prompt prompt, const std::vector<TokenRange>& replies,
                    std::vector<int64_t> ids) {
    ids.resize(std::min(std::ssize(ids), model_.context));
    // Nothing predicts the first token.
    CorpusDocument document{.name = prompt.name,
                            .tokens = {},
                            .prompt = std::move(prompt),
                            .replies = common_to(merged(replies), {{1, std::ssize(ids)}})};
    add_document(corpus_, std::move(document), ids, model_);
  }

  void note_stop_ids(const std::string& turn_end) {
    corpus_.stop_ids = template_->stop_ids;
    std::vector<std::string> ends{template_->special_tokens["eos_token"]};
    // With no generation config, as in a GGUF, what closes a turn or a call must stop it too.
    if (corpus_.stop_ids.empty()) {
      ends.insert(ends.end(), kCallEnds.begin(), kCallEnds.end());
      ends.push_back(turn_end);
    }
    for (const std::string& end : ends) {
      const std::vector<int64_t> ids = tokenizer_.encode_bare(end);
      if (!ids.empty() && tokenizer_.is_added(ids.front())) corpus_.stop_ids.push_back(ids.front());
    }
  }

  /// Python takes a while to start, so the chats that follow are rendered with this one.
  RenderedChat rendered(const Record& record) {
    if (!template_) template_ = model_.chat_template();
    if (template_->sources.empty()) {
      throw InputError(
          "{}: this is a chat, but {} has no chat template. Use the instruction-tuned model, or "
          "records with \"text\"",
          record.name, model_.name);
    }
    if (rendered_.empty()) {
      std::vector<Record> batch{record};
      int64_t bytes = 0;
      for (size_t i = next_ + 1;
           i < records_.size() && bytes < 2 * kUsualTokenBytes * most_tokens() &&
           batch.size() < std::max(kFirstBatch, 2 * next_);
           ++i) {
        if (!is_chat(records_[i])) continue;
        batch.push_back(records_[i]);
        bytes += std::ssize(records_[i].content);
      }
      rendered_ = render_chats(batch, *template_, 2 * kUsualTokenBytes * model_.context, progress_);
      std::ranges::reverse(rendered_);
    }
    RenderedChat next = std::move(rendered_.back());
    rendered_.pop_back();
    return next;
  }

  static bool is_chat(const Record& record) {
    return record.is_json && kind_of(Json::parse(record.content, record.name)) == RecordKind::chat;
  }

  const CorpusModel& model_;
  const Tokenizer& tokenizer_;
  CorpusNeed need_;
  const Progress& progress_;
  std::vector<Record> records_;
  size_t next_ = 0;
  Corpus corpus_;
  int64_t scored_ = 0;
  int64_t share_ = kMaxTokens;
  std::vector<std::pair<std::string, std::vector<int64_t>>> rests_;
  std::optional<ChatTemplate> template_;
  std::vector<RenderedChat> rendered_;  // the next one last
};

}  // namespace

Corpus read_corpus(std::span<const TextFile> files, const CorpusModel& model, CorpusNeed need,
                   bool scores_prompts, const Progress& progress) {
  return CorpusReader(files, model, need, scores_prompts, progress).read();
}

Corpus read_token_ids(const std::filesystem::path& file, const CorpusModel& model) {
  const TextFile whole{file.string(), read_text(file)};
  std::vector<Record> values = values_of(whole);
  if (values.size() <= 1) values = {{whole.name, whole.content}};
  Corpus corpus{file.filename()};
  for (const Record& value : values) {
    add_id_lists(corpus, std::filesystem::path(value.name).filename(),
                 Json::parse(value.content, value.name, kMaxTokens), Json::parse("null", ""),
                 model);
    if (corpus.size() > kMaxTokens)
      throw InputError("{}: it has more than {} token ids", whole.name, kMaxTokens);
  }
  if (corpus.ids.empty()) throw InputError("{}: all of its token ids are padding", whole.name);
  return corpus;
}

}  // namespace kvlens
