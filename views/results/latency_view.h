#pragma once

#include "core/deploy/timing/latency.h"
#include "views/results/result_view.h"

namespace kvlens {

/// How long KV Lens's own kernels take for each operation, under each preset.
class LatencyView : public ResultView {
  Q_OBJECT

 public:
  LatencyView();

  /// The batches and lengths that suit a device. It emits nothing.
  void offer(Device device, const LatencyRequest& chosen);
  LatencyRequest request() const;
  /// Where the row that chooses the request ends, from the top.
  int end_of_controls() const;
  /// With one entry in `plans` and in `latency.plans` for each preset being compared.
  void present(const Subject& subject, std::span<const Plan> plans, const Latency& latency);

 signals:
  void request_changed();
  void remeasure_requested();
  void serving_requested();

 private:
  Notice* scope_ = named("latency_scope", new Notice(Notice::Tone::information));
  QComboBox* batch_ = named("latency_batch", new QComboBox);
  QComboBox* context_ = named("latency_context", new QComboBox);
  QComboBox* along_ = named("latency_along", new QComboBox);
  QLabel* method_ = named("latency_method", plain_label());
  Notice* gaps_ = named("latency_gaps", new Notice(Notice::Tone::information));
  FigureTable* table_ = named("latencies", new FigureTable(FigureTable::Sorting::on));
  std::array<Plot*, kOperations.size()> curves_{
      named("encode_times", new Plot), named("decode_times", new Plot),
      named("attend_times", new Plot), named("append_times", new Plot),
      named("prefill_times", new Plot)};
  Plot* shares_ = named("layer_shares", selecting(new Plot));
};

}  // namespace kvlens
