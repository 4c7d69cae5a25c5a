#pragma once

#include <vector>

#include "core/measure/errors/head_sample.h"
#include "core/measure/errors/histogram.h"

namespace kvlens {

struct CodeUse {
  int code = 0;
  double level = 0;  ///< in the units of `CodeUsage::histogram`
  int64_t count = 0;
  double error = 0;  ///< the squared error of the values that took this code
};

/// How a codec's levels meet one head's quantized tokens, those that it was not fitted on.
struct CodeUsage {
  Histogram histogram;             ///< of the values after rotation and scaling, but no outliers
  std::vector<CodeUse> codes;      ///< by ascending level; counted from the encoded bytes
  std::vector<double> boundaries;  ///< between neighbours in `codes`
  int bits = 0;                    ///< of `codes`: a trellis has one more than it stores
  int channels = 0;  ///< those shown: a split codec's wider ones have their own levels
  FitUse fit;
  std::pair<double, double> reach;
  CodeUse clipped;                 ///< the values beyond `reach`; code and level unused
  CodeUse flushed;                 ///< those other than zero that decode to zero
  int64_t overflowed_vectors = 0;  ///< counted, but left out of every error sum

  double total_error() const;
  /// Of the code frequencies, in bits a value.
  double entropy() const;
};

/// `sample` must have a codec and judged tokens.
CodeUsage code_usage(const HeadSample& sample);

}  // namespace kvlens
