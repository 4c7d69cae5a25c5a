#pragma once

// Where in a corpus a plan's KL arises.

#include "core/measure/quality/quality.h"

namespace kvlens {

/// The KL of some of the judged tokens.
struct KlOfPart {
  std::string name;
  int64_t tokens = 0;
  double mean = 0;
  double median = 0;
  double p999 = 0;
  int64_t worst_position = 0;
};

std::vector<KlOfPart> kl_by_document(const Quality& quality);
/// The same, with the highest mean first.
std::vector<KlOfPart> worst_documents(const Quality& quality, size_t count);
/// By how many tokens the cache holds, in ranges that double.
std::vector<KlOfPart> kl_by_cache_length(const Quality& quality);

/// Where a prediction moved far.
struct WorstPassage {
  int64_t position;
  double kl;
  std::string document;
  std::string text;  ///< up to the token at that position
  // The likeliest next tokens.
  std::string exact_choice;
  std::string own_choice;
};
/// The worst first. No two lie in one passage.
std::vector<WorstPassage> worst_passages(const Quality& quality, size_t count = 10);

}  // namespace kvlens
