#include "core/plan/fit/fitting.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/plan/fit/k_means.h"
#include "core/plan/fit/observers.h"
#include "core/runtime/backend/cpu/staged_kernels.h"

namespace kvlens {
namespace {

/// The error in the scores is least when a channel is divided by the fourth root of its energy in
/// the keys over that in the queries. Half that exponent holds up better on other texts.
constexpr double kBalancePower = 0.125;
/// No channel counts as having less than this share of its head's mean energy.
constexpr double kEnergyFloor = 1e-4;

/// Sums by head and channel.
struct Moments {
  explicit Moments(const Site& site)
      : heads(site.heads), sums(size_t{1} * site.heads * site.dim), squares(sums.size()) {}

  /// A tensor of queries has more heads, and each group of them counts as one.
  void add(const TensorView& tensor, int64_t first_token = 0) {
    const int64_t group = tensor.extent.heads / heads;
    const int64_t dim = tensor.extent.dim;
    for (int64_t head = 0; head < tensor.extent.heads; ++head) {
      for (int64_t token = first_token; token < tensor.extent.tokens; ++token) {
        for (int64_t c = 0; c < dim; ++c) {
          const double value = tensor.at(head, token, c);
          sums[head / group * dim + c] += value;
          squares[head / group * dim + c] += value * value;
        }
      }
    }
    count += static_cast<double>(group * (tensor.extent.tokens - first_token));
  }

  double mean(size_t i) const { return sums[i] / count; }
  double energy(size_t i, bool centred) const {
    return count == 0 ? 0 : std::max(squares[i] / count - (centred ? mean(i) * mean(i) : 0), 0.0);
  }

  int heads;
  std::vector<double> sums;
  std::vector<double> squares;
  double count = 0;
};

/// One head's energies against their mean. RoPE mixes each pair of channels, so those share theirs.
std::vector<double> relative_energies(const Moments& moments, const Site& site, int head,
                                      bool centred) {
  std::vector<double> energies(site.dim);
  for (int c = 0; c < site.dim; ++c) {
    for (const int channel : {c, site.rope.partner_of(c)})
      energies[c] += moments.energy(head * site.dim + channel, centred);
  }
  const double mean = std::reduce(energies.begin(), energies.end()) / site.dim;
  for (double& energy : energies) energy = mean > 0 ? std::max(energy / mean, kEnergyFloor) : 1;
  return energies;
}

class Fitter {
 public:
  Fitter(const Codec& codec, const Site& site, std::span<const FitSample> samples)
      : codec_(codec), site_(site), samples_(samples) {}

  Fit run() {
    if (codec_.centre || codec_.balance) fit_channels();
    Codec front{
        .before_rope = codec_.before_rope, .centre = codec_.centre, .balance = codec_.balance};
    if (codec_.split > 0) order_channels(moments_after(front));
    front.sign_seed = codec_.sign_seed;
    front.rotation = codec_.rotation;
    if (codec_.observes_range()) fit_scales(front);
    if (codec_.code == Code::k_means) fit_codebook();
    return fit_;
  }

 private:
  FittedCodec so_far(const Codec& codec, const FitSample& sample) const {
    Site site = site_;
    site.first_position = sample.first_position;
    return {codec, site, fit_};
  }

  Tensor after(Codec transforms, const FitSample& sample) const {
    transforms.code = Code::fp8_e4m3;  // any will do, as nothing is rounded
    transforms.bits = 8;
    return cpu::transformed(so_far(transforms, sample), sample.cache);
  }

  /// A text's first token is left out: it is an attention sink, unlike all the others.
  Moments moments_after(const Codec& transforms) const {
    Moments moments(site_);
    for (const FitSample& sample : samples_) {
      moments.add(after(transforms, sample),
                  sample.first_position == 0 && sample.cache.extent.tokens > 1 ? 1 : 0);
    }
    return moments;
  }

  void fit_channels() {
    const Moments cache = moments_after({.before_rope = true});
    for (size_t i = 0; codec_.centre && i < cache.sums.size(); ++i)
      fit_.mean.push_back(static_cast<float>(cache.mean(i)));
    if (!codec_.balance) return;
    Moments queries(site_);
    for (const FitSample& sample : samples_) {
      if (sample.queries) queries.add(sample.queries);
    }
    for (int head = 0; head < site_.heads; ++head) {
      std::ranges::transform(relative_energies(cache, site_, head, codec_.centre),
                             relative_energies(queries, site_, head, false),
                             std::back_inserter(fit_.channel_scale), [](double own, double read) {
                               return static_cast<float>(std::pow(own / read, kBalancePower));
                             });
    }
  }

  void order_channels(const Moments& moments) {
    std::vector<int> order(site_.dim);
    for (int head = 0; head < site_.heads; ++head) {
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, std::greater(),
                               [&](int c) { return moments.energy(head * site_.dim + c, false); });
      fit_.channel_order.insert(fit_.channel_order.end(), order.begin(), order.end());
    }
  }

  void fit_scales(const Codec& transforms) {
    const int head_stride = codec_.per == Per::tensor ? 0 : codec_.per == Per::head ? 1 : site_.dim;
    const int channel_stride = codec_.per == Per::channel ? 1 : 0;
    std::vector<std::vector<float>> units(std::max(site_.heads * head_stride, 1));
    for (const FitSample& sample : samples_) {
      const Tensor values = after(transforms, sample);
      for (int head = 0; head < site_.heads; ++head) {
        for (int64_t token = 0; token < values.extent.tokens; ++token) {
          for (int c = 0; c < site_.dim; ++c)
            units[head * head_stride + c * channel_stride].push_back(values.at(head, token, c));
        }
      }
    }
    observe_scales(codec_, site_, units, fit_);
  }

  void fit_codebook() {
    KMeans means(1 << codec_.bits);
    fit_.codebook = means.centroids();  // even levels, as values are scaled before they meet any
    for (const FitSample& sample : samples_) {
      const FittedCodec codec = so_far(codec_, sample);
      for (int head = 0; head < site_.heads; ++head) {
        const Tensor one = sample.cache.head(head);
        const Tensor packed = host_tensor(DType::uint8, codec.packed_extent(one.extent));
        cpu::staged_encode(codec.from(head), one, packed);
        means.add(cpu::trace(codec.from(head), one, packed).scaled);
      }
    }
    fit_.codebook = means.centroids();
  }

  const Codec& codec_;
  const Site& site_;
  std::span<const FitSample> samples_;
  Fit fit_;
};

}  // namespace

Fit fit_codec(const Codec& codec, const Site& site, std::span<const FitSample> samples) {
  return Fitter(codec, site, samples).run();
}

FittedCodec fitted_on(const Codec& codec, const Tensor& tensor, Side side, Rope rope,
                      int64_t first_position) {
  const Site site{static_cast<int>(tensor.extent.dim),
                  static_cast<int>(tensor.extent.heads),
                  side,
                  tensor.dtype,
                  std::move(rope),
                  first_position};
  return {codec, site, fit_codec(codec, site, std::array{FitSample{tensor, first_position}})};
}

}  // namespace kvlens
