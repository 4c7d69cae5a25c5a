#include "views/results/codebook_view.h"

#include "core/runtime/codec/codec_table.h"
#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

double share(double part, double whole) { return whole > 0 ? part / whole : 0; }

double share_of_values(const CodeUsage& usage, int64_t count) {
  return share(static_cast<double>(count), static_cast<double>(usage.histogram.total()));
}

QString figures_of(const CodeUsage& usage) {
  const auto used =
      std::ranges::count_if(usage.codes, [](const CodeUse& use) { return use.count > 0; });
  QString figures = QString(
                        "%1 of %2 codes used  ·  Entropy %3 of %4 bits  ·  Clipped: %5 of the "
                        "values, with %6 of the error  ·  Flushed to zero: %7")
                        .arg(used)
                        .arg(usage.codes.size())
                        .arg(number(usage.entropy()))
                        .arg(usage.bits)
                        .arg(percent(share_of_values(usage, usage.clipped.count)),
                             percent(share(usage.clipped.error, usage.total_error())),
                             percent(share_of_values(usage, usage.flushed.count)));
  if (usage.overflowed_vectors > 0) {
    figures += QString(
                   "\nOverflow: %1 of the vectors decode to infinity. The shares of error are "
                   "among the others.")
                   .arg(usage.overflowed_vectors);
  }
  return figures;
}

QString axis_label(const Codec& codec) {
  QString value = rotation_of(codec) == Rotation::none ? "Value" : "Rotated value";
  switch (codec.scale) {
    case ScaleRule::none: return value;
    case ScaleRule::norm:
    case ScaleRule::best_fit: return value + " ÷ the vector's norm";
    case ScaleRule::min_max: return value + ", in steps above the minimum";
    default: return value + ", in steps of its scale";
  }
}

}  // namespace

CodebookView::CodebookView() {
  log_->setToolTip("Shows the tails and the rare codes");
  QHBoxLayout* heading = row_of({figures_, log_});
  heading->setStretch(0, 1);
  column()->addWidget(remark_);
  column()->addLayout(heading);
  column()->addWidget(values_, 3);
  column()->addWidget(codes_, 2);
  connect(log_, &QCheckBox::toggled, this, &CodebookView::redraw);
}

void CodebookView::present(const Subject& subject, std::optional<CodeUsage> usage) {
  set_subject(subject);
  usage_ = std::move(usage);
  redraw();
}

void CodebookView::redraw() {
  if (subject().plan.layers.empty()) return;
  remark_->set_message(usage_ ? remarks(*usage_) : "");
  for (QWidget* part : std::initializer_list<QWidget*>{figures_, log_, codes_}) {
    part->setVisible(usage_.has_value());
  }
  if (!usage_) {
    return values_->set_chart(
        {.title = subject().place(),
         .placeholder =
             subject().codec().is_lossy()
                 ? "Every token is kept or was fitted on, so nothing was quantized to judge."
                 : "This side has no codec, and so no codebook. Choose one on the right."});
  }
  figures_->setText(figures_of(*usage_));
  figures_->setToolTip(tooltip(subject().provenance()));
  values_->set_chart(value_chart(*usage_));
  codes_->set_chart(code_chart(*usage_));
}

QString CodebookView::remarks(const CodeUsage& usage) const {
  QStringList all{ignored_remark(), subject().fit_remark(usage.fit)};
  if (usage.channels < subject().layer().shape.dim[subject().selection.side]) {
    all << QString("Shown are the %1 channels that have the narrower code.").arg(usage.channels);
  }
  if (subject().codec().code == Code::trellis)
    all << "A trellis reaches twice the levels that its bits could name, and may pass over the "
           "nearest.";
  all.removeAll("");
  return all.join(' ');
}

Axis CodebookView::share_axis(const QString& label) const {
  return {label, log_->isChecked() ? Axis::Scale::log : Axis::Scale::linear};
}

Chart CodebookView::value_chart(const CodeUsage& usage) const {
  const Codec& codec = subject().codec();
  Series values{"Measured values", theme::series(subject().active), Series::Style::area};
  for (size_t bin = 0; bin < usage.histogram.counts.size(); ++bin) {
    values.x.push_back(usage.histogram.centre(bin));
    values.y.push_back(100 * share_of_values(usage, usage.histogram.counts[bin]));
  }
  Rules levels{codec.code == Code::lloyd_max ? "Centroids" : "Levels",
               theme::translucent(palette().color(QPalette::Text), 0.7)};
  for (const CodeUse& use : usage.codes) levels.x.push_back(use.level);

  Chart chart{
      .title = QString("%1, as %2 sees them").arg(subject().place(), text(label_of(codec))),
      .x = {axis_label(codec)},
      .y = share_axis("Share of values, %"),
      .series = {values},
      .rules = {levels, {"Decision boundaries", theme::kReference, true, usage.boundaries}}};
  if (codec.code == Code::trellis) chart.rules.pop_back();
  if (usage.clipped.count > 0) {
    chart.shades = {{"Clipped tails",
                     theme::kFault,
                     {{-INFINITY, usage.reach.first}, {usage.reach.second, INFINITY}}}};
  }
  chart.hover = [&usage](QPointF pointer) {
    const auto above = std::ranges::upper_bound(usage.boundaries, pointer.x());
    const CodeUse& use = usage.codes[above - usage.boundaries.begin()];
    return QString("%1 is nearest to %2, code %3\n%4 values take that code")
        .arg(number(pointer.x(), 4), number(use.level, 6))
        .arg(use.code)
        .arg(use.count);
  };
  return chart;
}

Chart CodebookView::code_chart(const CodeUsage& usage) const {
  const std::vector<double> ranks = counting(usage.codes.size());
  Series used{"Share of values", theme::series(subject().active), Series::Style::bars, ranks};
  Series error{"Share of the error", palette().color(QPalette::Text), Series::Style::line, ranks};
  const double total_error = usage.total_error();
  for (const CodeUse& use : usage.codes) {
    used.y.push_back(100 * share_of_values(usage, use.count));
    error.y.push_back(100 * share(use.error, total_error));
  }
  return {.title = "Use of each code, counted in the encoded bytes",
          .x = {"Levels, from the lowest", Axis::Scale::whole},
          .y = share_axis("%"),
          .series = {used, error},
          .hover = [&usage, total_error](QPointF pointer) {
            const CodeUse& use = usage.codes[std::clamp(qRound(pointer.x()), 0,
                                                        static_cast<int>(usage.codes.size()) - 1)];
            return QString("Code %1, level %2\n%3 values (%4)\n%5 of the error")
                .arg(use.code)
                .arg(number(use.level, 6))
                .arg(use.count)
                .arg(percent(share_of_values(usage, use.count)),
                     percent(share(use.error, total_error)));
          }};
}

}  // namespace kvlens
