#pragma once

#include <vector>

#include "core/analysis/head_sample.h"
#include "core/analysis/histogram.h"

namespace kvlens {

struct CodeUse {
  int code = 0;
  double level = 0;  ///< in the units of `CodeUsage::histogram`
  int64_t count = 0;
  double error = 0;  ///< the squared error of the values that took this code
};

/// How a codec's levels meet one head's quantized tokens.
struct CodeUsage {
  Histogram histogram;             ///< of the values after rotation and scaling
  std::vector<CodeUse> codes;      ///< by ascending level; counted from the encoded bytes
  std::vector<double> boundaries;  ///< between neighbours in `codes`
  int bits = 0;
  CodeUse clipped;  ///< the values beyond the outermost levels; code and level unused
  int64_t overflowed_vectors = 0;  ///< counted, but left out of every error sum

  double total_error() const;
  /// Of the code frequencies, in bits a value.
  double entropy() const;
};

/// `sample` must have a codec.
CodeUsage code_usage(const HeadSample& sample);

}  // namespace kvlens
