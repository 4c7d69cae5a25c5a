#pragma once

#include "core/timing/latency.h"
#include "views/results/result_view.h"
#include "views/widgets.h"

namespace kvlens {

/// How long encoding and decoding take, for each layer and preset.
class LatencyView : public ResultView {
  Q_OBJECT

 public:
  LatencyView();

  /// One latency for each preset being compared.
  void present(const Subject& subject, const std::vector<PlanLatency>& latencies, Device device);

 signals:
  void remeasure_requested();

 private:
  Chart chart_of(const QString& title, const std::vector<PlanLatency>& latencies,
                 Timing CodecTiming::*operation) const;

  QLabel* method_ = named("latency_method", plain_label());
  FigureTable* table_;
  Plot* encode_ = named("encode_times", selecting(new Plot));
  Plot* decode_ = named("decode_times", selecting(new Plot));
};

}  // namespace kvlens
