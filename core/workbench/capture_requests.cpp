// The requests that run on the backend.

#include "core/measure/errors/dequantized.h"
#include "core/workbench/workbench.h"

namespace kvlens {
namespace {

HeadSample sample_of(Analyzer& analyzer, const HeadChoice& head) {
  return analyzer.retry_on_oom(
      [&] { return head_sample(analyzer, head.plan, head.at.slot, head.at.side, head.kv_head()); });
}

}  // namespace

bool HeadChoice::operator==(const HeadChoice& other) const {
  const Side side = at.side;
  return at.slot == other.at.slot && side == other.at.side && kv_head() == other.kv_head() &&
         plan.keep == other.plan.keep && layer().codecs[side] == other.layer().codecs[side] &&
         layer().calibrations[side] == other.layer().calibrations[side] &&
         layer().rounding.pairs_key_channels == other.layer().rounding.pairs_key_channels;
}

std::shared_ptr<Analyzer> Workbench::analyzer() {
  if (!has_tensors()) {
    throw InputError("{}: this study has only results, and no keys or values",
                     inputs_.empty() ? model_name_ : inputs_.front().string());
  }
  const std::scoped_lock lock(mutex_);
  if (!analyzer_) analyzer_ = std::make_shared<Analyzer>(opened_.capture, compute_->backend());
  return analyzer_;
}

std::optional<Analysis> Workbench::assemble(const ErrorRequest& request) const {
  std::optional<Analysis> saved = opened_.results.analysis_of(request.plan);
  if (saved && (!request.kl_window || saved->has_kl())) return saved;
  if (request.kl_window) {
    const Answer<SensitivityRequest> kl =
        find(SensitivityRequest{{}, request.plan, *request.kl_window});
    const Answer<ErrorRequest> errors = find(ErrorRequest{{}, request.plan});
    return kl && errors ? std::optional(with_kl(*errors, *kl)) : std::nullopt;
  }
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Analyzer> analyzer = analyzer_;
  lock.unlock();
  return analyzer ? analyzer->remembered(request.plan) : std::nullopt;
}

Analysis Workbench::measure(const ErrorRequest& request, const Progress& progress) {
  return analyzer()->analyze(request.plan, progress);
}

Analysis Workbench::measure(const DequantizedRequest& request, const Progress& progress) {
  const std::shared_ptr<Analyzer> own = analyzer();
  return own->retry_on_oom([&] { return analyze_dequantized(*own, request.file, progress); });
}

DiagnosisRequest::Result Workbench::measure(const DiagnosisRequest& request,
                                            const Progress& progress) {
  const std::shared_ptr<Analyzer> own = analyzer();
  return own->retry_on_oom([&] {
    return diagnose_head(*own, request.plan, request.slot, request.head, request.context, progress);
  });
}

HeadErrors Workbench::measure(const HeadErrorRequest& request, const Progress& /*progress*/) {
  return head_errors(sample_of(*analyzer(), request.head));
}

std::optional<CodeUsage> Workbench::measure(const CodeUsageRequest& request,
                                            const Progress& /*progress*/) {
  const HeadSample sample = sample_of(*analyzer(), request.head);
  if (sample.judged().size() == 0) return std::nullopt;
  return code_usage(sample);
}

RotationRequest::Result Workbench::measure(const RotationRequest& request,
                                           const Progress& progress) {
  const HeadChoice& head = request.head;
  const Side side = head.at.side;
  const std::shared_ptr<Analyzer> own = analyzer();
  return own->retry_on_oom([&] {
    return std::pair(rotation_effect(*own, head.layer(), head.at.slot, side, head.kv_head()),
                     rotation_trials(*own, head.plan, side,
                                     rotation_choice_of(head.layer().codecs[side]), progress));
  });
}

std::optional<AttentionWeights> Workbench::measure(const AttentionRequest& request,
                                                   const Progress& /*progress*/) {
  const Selection& at = request.at;
  const std::shared_ptr<Analyzer> own = analyzer();
  const Tensor& queries = capture().layers[at.slot].queries;
  if (!queries) return std::nullopt;
  const LayerShape& layer = shape().layers[at.slot];
  const int sharing = static_cast<int>(layer.readers.size()) + 1;
  const int last = static_cast<int>(queries.extent.tokens) / sharing - 1;
  const int query = std::min(at.query, last) * sharing + at.reader_in(layer);
  return own->retry_on_oom(
      [&] { return attention_weights(*own, request.plans, at.slot, at.head, query); });
}

std::shared_ptr<LatencyMeter> Workbench::meter() const {
  const std::scoped_lock lock(mutex_);
  if (meter_) return meter_;
  const auto& saved = opened_.results.latency;
  return meter_ = saved ? std::make_shared<LatencyMeter>(compute_->backend(), saved->result,
                                                         resolve_all(saved->presets, shape()))
                        : std::make_shared<LatencyMeter>(compute_->backend());
}

std::pair<Device, LatencyRequest> Workbench::timing_start() const {
  const Device device = meter()->device();
  const auto& saved = opened_.results.latency;
  return {device, saved && saved->result.device == device ? saved->result.request
                                                          : LatencyRequest::usual_on(device)};
}

void Workbench::forget_timings() {
  store_.forget<TimingRequest>();
  const std::scoped_lock lock(mutex_);
  meter_ = std::make_shared<LatencyMeter>(compute_->backend());
}

Compared<Latency> Workbench::measure(const TimingRequest& request, const Progress& progress) {
  const auto time = [&] {
    return meter()->measure(plans_of(request.presets), request.workloads, progress);
  };
  return {presets_of(request.presets), has_tensors() ? analyzer()->retry_on_oom(time) : time()};
}

}  // namespace kvlens
