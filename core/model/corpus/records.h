#pragma once

// Cuts a file into its documents, without parsing those that are never used.

#include "core/base/json.h"
#include "core/model/corpus/text_files.h"

namespace kvlens {

struct Record {
  std::string name;          ///< "chats.jsonl:12"
  std::string_view content;  ///< in its file
  bool is_json = false;
};

/// One for a plain text. Else one for each JSON value, or for each item of a lone array.
std::vector<Record> records_of(const TextFile& file);
/// One for each JSON value.
std::vector<Record> values_of(const TextFile& file);

enum class RecordKind { unknown, chat, completion, text, token_ids };
RecordKind kind_of(const Json& record);
/// Of a record of that kind.
std::string text_in(const Json& record);
Json token_ids_in(const Json& record);

bool starts_with_record(std::string_view content);

}  // namespace kvlens
