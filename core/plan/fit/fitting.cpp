#include "core/plan/fit/fitting.h"

#include <algorithm>

#include "core/plan/fit/k_means.h"
#include "core/plan/fit/observers.h"
#include "core/runtime/backend/cpu/staged_kernels.h"

namespace kvlens {
namespace {

/// Adds each column of a row-major matrix to its own list, a few rows at a time so that they stay
/// in the cache.
void append_columns(std::span<const float> matrix, std::span<std::vector<float>> columns) {
  const size_t width = columns.size();
  const size_t block = 64 * width;
  for (size_t first = 0; first < matrix.size(); first += block) {
    for (size_t column = 0; column < width; ++column) {
      for (size_t at = first + column; at < std::min(first + block, matrix.size()); at += width)
        columns[column].push_back(matrix[at]);
    }
  }
}

/// Fits each transform in order, and then the quantizer.
class Fitter final : FitData {
 public:
  Fitter(const Codec& codec, const Site& site, std::span<const FitSample> samples)
      : codec_(codec), site_(site), samples_(samples) {}

  Fit run() {
    codec_.transforms.for_each_active([&]<typename Transform>(const Transform& transform) {
      if constexpr (FittedTransform<Transform>) transform.fit(*this, fit_);
      done_.get<Transform>() = transform;
    });
    if (codec_.observes_range()) fit_scales();
    if (codec_.code == Code::k_means) fit_codebook();
    return fit_;
  }

 private:
  const Site& site() const override { return site_; }
  std::span<const FitSample> samples() const override { return samples_; }
  const Transforms& earlier() const override { return done_; }
  Tensor inputs_of(const FitSample& sample) const override { return after(done_, fit_, sample); }
  Moments inputs() override { return moments_after(done_, fit_); }

  const Moments& before_rope() override {
    if (!before_rope_) before_rope_ = moments_after({UndoRope{true}}, {});
    return *before_rope_;
  }

  Moments queries() override {
    Moments moments(site_.heads, site_.dim);
    for (const FitSample& sample : samples_) {
      if (sample.queries) moments.add(sample.queries);
    }
    return moments;
  }

  Site site_of(const FitSample& sample) const {
    Site site = site_;
    site.first_position = sample.first_position;
    return site;
  }

  Tensor after(const Transforms& transforms, const Fit& fit, const FitSample& sample) const {
    return cpu::transformed(FittedCodec::of_transforms(transforms, site_of(sample), fit),
                            sample.cache);
  }

  Moments moments_after(const Transforms& transforms, const Fit& fit) const {
    Moments moments(site_.heads, site_.dim);
    for (const FitSample& sample : samples_)
      moments.add(after(transforms, fit, sample), sample.starts_with_sink() ? 1 : 0);
    return moments;
  }

  void fit_scales() {
    const int head_stride = codec_.per == Per::tensor ? 0 : codec_.per == Per::head ? 1 : site_.dim;
    std::vector<std::vector<float>> units(std::max(site_.heads * head_stride, 1));
    int64_t count = 0;
    for (const FitSample& sample : samples_) count += sample.cache.extent.elements();
    for (std::vector<float>& unit : units) unit.reserve(count / std::ssize(units));
    for (const FitSample& sample : samples_) {
      const Tensor values = inputs_of(sample);
      for (int head = 0; head < site_.heads; ++head) {
        const std::span own(reinterpret_cast<const float*>(values.vector(head, 0)),
                            values.extent.tokens * site_.dim);
        std::vector<float>* first = &units[head * head_stride];
        codec_.per == Per::channel ? append_columns(own, {first, first + site_.dim})
                                   : void(first->insert(first->end(), own.begin(), own.end()));
      }
    }
    observe_scales(codec_, site_, units, fit_);
  }

  void fit_codebook() {
    KMeans means(1 << codec_.bits);
    fit_.codebook = means.centroids();  // even levels, as values are scaled before they meet any
    for (const FitSample& sample : samples_) {
      const FittedCodec codec(codec_, site_of(sample), fit_);
      for (int head = 0; head < site_.heads; ++head)
        means.add(cpu::scaled_values(codec.from(head), sample.cache.head(head)));
    }
    fit_.codebook = means.centroids();
  }

  const Codec& codec_;
  const Site& site_;
  std::span<const FitSample> samples_;
  Transforms done_;  // those that are fitted so far
  Fit fit_;
  std::optional<Moments> before_rope_;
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
