#include "core/measure/errors/head_errors.h"

#include <cmath>
#include <limits>

namespace kvlens {
namespace {

Profile zeros(int64_t count) { return {std::vector<double>(count), std::vector<double>(count)}; }

void add(Profile& profile, int64_t index, double signal, double error) {
  profile.signal[index] += signal * signal;
  profile.error[index] += error * error;
}

void take_roots(Profile& profile, int64_t terms) {
  for (std::vector<double>* sums : {&profile.signal, &profile.error}) {
    for (double& sum : *sums) sum = std::sqrt(sum / static_cast<double>(terms));
  }
}

}  // namespace

HeadErrors head_errors(const HeadSample& sample) {
  HeadErrors errors{zeros(sample.dim()), zeros(sample.tokens()), sample.first_token,
                    sample.fit.judged_from};
  for (int64_t token = 0; token < sample.tokens(); ++token) {
    for (int channel = 0; channel < sample.dim(); ++channel) {
      const double exact = sample.exact.at(0, token, channel);
      double error =
          sample.quantized.contains(token) ? sample.decoded.at(0, token, channel) - exact : 0;
      if (std::isnan(error)) error = std::numeric_limits<double>::infinity();
      if (token >= errors.fitted_tokens) add(errors.by_channel, channel, exact, error);
      add(errors.by_token, token, exact, error);
    }
  }
  take_roots(errors.by_channel, sample.tokens() - errors.fitted_tokens);
  take_roots(errors.by_token, sample.dim());
  return errors;
}

}  // namespace kvlens
