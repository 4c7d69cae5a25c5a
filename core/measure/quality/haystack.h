#pragma once

#include <vector>

#include "core/model/forward/model_request.h"

namespace kvlens {

constexpr int64_t kFewestNeedleTrials = 60;
constexpr int64_t kMostNeedleTrials = 10000;

struct NeedleGrid {
  std::vector<int64_t> lengths;                 ///< of the prompts, in tokens
  std::vector<int> depths{0, 25, 50, 75, 100};  ///< percentages of the way through the haystack
  int repeats = 0;  ///< in each cell; 0 for the fewest that make `kFewestNeedleTrials`

  bool operator==(const NeedleGrid&) const = default;
};

/// As long as the device gets through in a few minutes.
int64_t default_needle_length(const ModelShape& shape, Device device);
/// Four lengths, each twice the one before, up to `longest`. `make_haystack` drops those of
/// such a series that are too short for a prompt.
std::vector<int64_t> doubling_lengths(int64_t longest);

/// A text with a number hidden in it, and then the start of a sentence that asks for the number.
struct NeedleTrial {
  int64_t length;
  int depth;
  std::string number;
  std::vector<int64_t> prompt;

  bool is_answered_by(std::string_view continuation) const;
};

struct Haystack {
  std::string text_name;
  NeedleGrid grid;                  ///< as it was carried out: sorted, and with its repeats
  std::vector<NeedleTrial> trials;  ///< by length, then depth, then repeat
  int64_t answer_tokens = 0;        ///< enough for any of the numbers
};

/// The text that needles are hidden in.
struct Filler {
  std::string name;
  std::span<const int64_t> ids;  ///< with no BOS prefix
};

/// The same arguments give the same trials. A prompt that would leave the model no room for its
/// answer is shortened by that much. Throws `InputError` for a grid that the model cannot take.
Haystack make_haystack(NeedleGrid grid, const Filler& text, const ModelFiles& model);

}  // namespace kvlens
