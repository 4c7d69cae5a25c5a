#pragma once

#include <cmath>
#include <memory>

#include "core/measure/quality/statistics.h"
#include "core/model/forward/language_model.h"

namespace kvlens {

/// The text that plans are judged on, and the exact model's predictions. Positions count through
/// all windows.
struct Baseline {
  struct Part {
    std::string name;  ///< of its document
    TokenRange positions;
  };

  std::string provenance;
  /// What a token stands for, which may be part of a character.
  std::function<std::string(int64_t id)> bytes_of;
  std::vector<int64_t> ids{};
  std::vector<int64_t> window_starts{};
  int64_t window_limit = 0;  ///< if a document was cut at that length
  std::vector<Part> documents{};
  std::vector<TokenRange> scored{};  ///< elsewhere, the predictions are NaN
  Predictions predictions{};
  double perplexity = 0;
  /// The KL that the rounding of a 16-bit dtype causes alone; 0 if that was not measured.
  double noise_kl = 0;

  TokenRange window_at(int64_t position) const;
  const Part& document_at(int64_t position) const;
  int64_t longest_window() const;
  /// Whether windows of at most `limit` tokens cut the text as it was cut.
  bool has_windows_of(int64_t limit) const;
  /// For the mean of a series by position, over these positions.
  Interval interval_of(const std::vector<double>& series,
                       const std::vector<TokenRange>& positions) const;
};

/// Whether noise is over a tenth of a KL. A plan that changes no bit has none.
constexpr bool is_noisy(double kl, double noise_kl) { return kl > 0 && 10 * noise_kl > kl; }

/// What a plan does to the model's output. Immutable.
struct Quality {
  Plan plan;
  /// Null, with no predictions, where a study holds only the figures.
  std::shared_ptr<const Baseline> baseline;
  Predictions predictions;
  int64_t judged_from = 0;  ///< the first position that is not left out
  /// The positions that a codec was fitted on, which no figure counts. They ascend.
  std::vector<TokenRange> left_out{};

  int64_t window = 0;  ///< the tokens in the longest one
  int64_t scored_tokens = 0;
  int64_t documents = 1;
  double bits_per_value = 0;  ///< at the length of that window
  int64_t quantized_values = 0;
  double kl_mean = 0;
  Interval kl_interval{};
  double kl_median = NAN;
  double kl_p99 = 0;
  double kl_p999 = NAN;
  double kl_max = 0;
  double top1_agreement = 0;
  double perplexity = 0;
  double baseline_perplexity = 0;

  std::vector<std::string> fit_notes{};
  std::vector<std::string> warnings{};

  /// The positions that the figures count.
  std::vector<TokenRange> judged() const;
  /// Sets the counts and the quantiles, from the baseline and the predictions.
  void summarize_kl();
};
using SharedQuality = std::shared_ptr<const Quality>;

/// A plan that was measured as a whole.
struct MeasuredPlan {
  Preset preset;
  SharedQuality quality;
  std::string origin{};  ///< how a search came to it
};

/// Whether the first has the lower KL beyond chance. They must share their baseline.
bool is_surely_better(const Quality& challenger, const Quality& holder);

}  // namespace kvlens
