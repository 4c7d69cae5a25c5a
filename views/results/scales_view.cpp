#include "views/results/scales_view.h"

#include "core/base/text.h"
#include "core/runtime/codec/codec_table.h"
#include "views/wording.h"

namespace kvlens {
namespace {

QString title_of(FitOrigin origin) {
  constexpr std::array kTitles{"dynamic", "a default", "loaded", "calibrated", "calibrated here"};
  return kTitles[static_cast<size_t>(origin)];
}

FigureTable::Cell worst_head(const std::vector<double>& shares) {
  if (shares.empty()) return {"–", -1};
  return {percent(std::ranges::max(shares)), std::ranges::max(shares)};
}

FigureTable::Cell scale_cell(float scale) { return {number(scale > 0 ? scale : qQNaN()), scale}; }

}  // namespace

ScalesView::ScalesView() {
  calibrate_->setToolTip(
      "Fits the codecs on texts or captures of your choice, and saves that with the preset");
  load_->setToolTip("Reads k_scale and v_scale from a model's folder");
  table_->explain({"", "", "Where the scale comes from", "The least of the layer's fixed scales",
                   "The greatest of them", "Values beyond the scale's reach, in the worst head",
                   "Values that decode to zero, in the worst head"});
  column()->addLayout(row_of({calibrate_, load_, forget_, nullptr}));
  column()->addWidget(faults_);
  column()->addWidget(notes_);
  column()->addLayout(row_of({clipped_, flushed_}), 100);
  column()->addWidget(table_);
  column()->addStretch(1);
  connect(calibrate_, &QPushButton::clicked, this, &ScalesView::calibration_requested);
  connect(load_, &QPushButton::clicked, this, &ScalesView::loading_requested);
  connect(forget_, &QPushButton::clicked, this, &ScalesView::forgetting_requested);
}

void ScalesView::present(const Subject& subject, const Analysis* analysis, bool has_saved) {
  set_subject(subject);
  const auto any_codec = [&](bool (Codec::*test)() const, std::span<const Side> sides) {
    return std::ranges::any_of(subject.plan.layers, [&](const LayerPlan& layer) {
      return std::ranges::any_of(sides, [&](Side side) { return (layer.codecs[side].*test)(); });
    });
  };
  calibrate_->setEnabled(any_codec(&Codec::needs_fit, kSides));
  load_->setEnabled(any_codec(&Codec::has_fixed_scale, kSides));
  forget_->setEnabled(has_saved);
  faults_->set_message(text(joined(subject.plan.faults, "\n")));

  const bool has_fixed =
      analysis != nullptr && any_codec(&Codec::has_fixed_scale, std::array{subject.selection.side});
  clipped_->setVisible(has_fixed);
  flushed_->setVisible(has_fixed);
  table_->setVisible(analysis != nullptr);
  notes_->setVisible(analysis != nullptr);
  if (analysis == nullptr) return;
  const std::vector<std::string> notes = analysis->fit_notes();
  notes_->setText(
      notes.empty()
          ? "Every scale of this plan is dynamic, so there is nothing to calibrate or load."
          : text(joined(notes, "\n")));
  if (has_fixed) show_maps(*analysis);
  show_table(*analysis);
}

void ScalesView::show_maps(const Analysis& analysis) {
  const Side side = subject().selection.side;
  const auto show = [&](HeatMap* on, const QString& loss,
                        std::vector<double> ScaleReport::*shares) {
    Map map =
        layer_map(subject().title(side) + " " + loss + ", %", analysis.plan, [&](size_t layer) {
          std::vector<double> heads = analysis.if_quantized[layer].scales[side].*shares;
          for (double& share : heads) share *= 100;
          return heads;
        });
    map.legend = "Measured on the judged tokens. Blank: none.";
    if (std::ranges::none_of(map.values, [](double share) { return share > 0; }))
      map.placeholder = "None is " + loss + ".";
    share_scale(std::span(&map, 1), ColourScale::Kind::log);
    on->set_map(std::move(map));
  };
  show(clipped_, "clipped", &ScaleReport::clipped);
  show(flushed_, "flushed to zero", &ScaleReport::flushed);
}

void ScalesView::show_table(const Analysis& analysis) {
  const Side side = subject().selection.side;
  std::vector<FigureTable::Row> rows;
  for (size_t i = 0; i < analysis.plan.layers.size(); ++i) {
    const LayerPlan& layer = analysis.plan.layers[i];
    const ScaleReport& report = analysis.if_quantized[i].scales[side];
    rows.push_back({{QString::number(layer.shape.index), layer.shape.index},
                    {text(label_of(layer.codecs[side])) + (layer.ignored ? " (ignored)" : "")},
                    {layer.codecs[side].is_lossy() ? title_of(report.use.origin) : "–"},
                    scale_cell(report.least_scale),
                    scale_cell(report.greatest_scale),
                    worst_head(report.clipped),
                    worst_head(report.flushed)});
  }
  table_->horizontalHeaderItem(1)->setText(subject().title(side));
  table_->set_rows(rows);
}

}  // namespace kvlens
