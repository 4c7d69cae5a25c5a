#include "views/results/rotation_view.h"

#include <cmath>
#include <numbers>

#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

using Style = Series::Style;

QString title_of(RotationChoice choice) {
  constexpr std::array kTitles{"None",         "Plain Hadamard", "Seeded signs",
                               "Dense random", "llama.cpp's",    "vLLM's"};
  return kTitles[static_cast<size_t>(choice)];
}

QString title_after(const Codec& codec) {
  if (has_transform_besides_rotation(codec)) return "After all transforms";
  return rotation_choice_of(codec) == RotationChoice::seeded_signs ||
                 rotation_of(codec) == Rotation::vllm
             ? "After signs and rotation"
             : "After rotation";
}

Map magnitude_map(const QString& title, const Spread& spread, const RotationEffect& effect) {
  const auto first_token = [width = spread.tokens_per_column, first = effect.first_token](
                               int column) { return first + column * width; };
  const int64_t end = effect.first_token + effect.tokens;
  return {.title = title,
          .x_label = "Token",
          .y_label = "Channel",
          .rows = static_cast<int>(spread.channel_rms.size()),
          .values = {spread.magnitudes.begin(), spread.magnitudes.end()},
          .column_label = [=](int column) { return QString::number(first_token(column)); },
          .hover =
              [=](int column, int row, double value) {
                const int64_t last = std::min(first_token(column + 1), end) - 1;
                return last == first_token(column)
                           ? QString("Token %1, channel %2\nMagnitude: %3")
                                 .arg(last)
                                 .arg(row)
                                 .arg(number(value, 6))
                           : QString("Tokens %1 to %2, channel %3\nLargest magnitude: %4")
                                 .arg(first_token(column))
                                 .arg(last)
                                 .arg(row)
                                 .arg(number(value, 6));
              }};
}

/// Leaves out the empty bins at both ends.
Series density(const QString& name, const QColor& colour, const Histogram& histogram) {
  Series series{name, colour, Style::area};
  const double scale = static_cast<double>(histogram.total()) * histogram.bin_width();
  for (size_t bin = 0; bin < histogram.counts.size(); ++bin) {
    if (series.x.empty() && histogram.counts[bin] == 0) continue;
    series.x.push_back(histogram.centre(bin));
    series.y.push_back(static_cast<double>(histogram.counts[bin]) / scale);
  }
  while (!series.y.empty() && series.y.back() == 0) {
    series.x.pop_back();
    series.y.pop_back();
  }
  return series;
}

FigureTable::Cell figure(double value) { return {number(value), value}; }

}  // namespace

RotationView::RotationView() {
  auto* rows = new QVBoxLayout(content_);
  rows->setContentsMargins(0, 0, 0, 0);
  const auto add_maps = [&](HeatMap* left, HeatMap* with_scale) {
    QHBoxLayout* pair = row_of({left, with_scale});
    pair->setStretch(0, 9);
    pair->setStretch(1, 10);
    rows->addLayout(pair, 1);
  };
  add_maps(before_, after_);
  rows->addLayout(row_of({channels_, distribution_}), 1);
  rows->addLayout(row_of({spread_, errors_}));
  add_maps(plain_gain_, seeded_gain_);
  spread_->explain({"Of each vector, scaled to an RMS of 1",
                    "The mean fourth power: outliers raise it",
                    "A vector's largest magnitude, averaged over the tokens"});
  errors_->explain({"The same codec under each rotation",
                    "Squared error of this head's side, relative to its energy (nmse)",
                    explanation_of(Metric::output_nmse)});
  empty_->setAlignment(Qt::AlignCenter);
  empty_->setForegroundRole(QPalette::PlaceholderText);
  column()->addWidget(remark_);
  column()->addWidget(content_, 1);
  column()->addWidget(empty_, 1);
  empty_->hide();
}

void RotationView::present_nothing(const Subject& subject) {
  set_subject(subject);
  remark_->set_message({});
  content_->hide();
  empty_->show();
}

void RotationView::present(const Subject& subject, const RotationEffect& effect,
                           const RotationTrials& trials) {
  set_subject(subject);
  const QString unrotated =
      rotation_of(subject.codec()) == Rotation::none
          ? " This codec does not rotate. Shown is what a plain Hadamard would do."
          : "";
  const QString refitted =
      subject.codec().needs_fit()
          ? " Each rotation is calibrated on the capture's first half, and judged on the rest."
          : "";
  remark_->set_message((ignored_remark() + unrotated + refitted).trimmed());
  empty_->hide();
  content_->show();
  show_magnitudes(effect);
  channels_->set_chart(channel_chart(effect));
  distribution_->set_chart(distribution_chart(effect));
  show_tables(effect, trials);
  show_gains(trials);
}

void RotationView::show_magnitudes(const RotationEffect& effect) {
  std::array maps{magnitude_map(subject().place() + ": magnitude", effect.before, effect),
                  magnitude_map(title_after(subject().codec()), effect.after, effect)};
  share_scale(maps, ColourScale::Kind::linear);
  before_->set_map(std::move(maps[0]));
  after_->set_map(std::move(maps[1]));
}

Chart RotationView::channel_chart(const RotationEffect& effect) const {
  const std::vector<double> x = counting(effect.before.channel_rms.size());
  return {.title = "Channel profile",
          .x = {"Channel", Axis::Scale::whole},
          .y = {"RMS"},
          .series = {{"Before", theme::kReference, Style::area, x, effect.before.channel_rms},
                     {"After", theme::series(subject().active), Style::line, x,
                      effect.after.channel_rms}}};
}

Chart RotationView::distribution_chart(const RotationEffect& effect) const {
  Series gaussian{"The Gaussian that a codebook assumes", palette().color(QPalette::Text),
                  Style::dashes};
  for (int step = -40; step <= 40; ++step) {
    const double x = step / 10.0;
    gaussian.x.push_back(x);
    gaussian.y.push_back(std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi));
  }
  return {.title = "Distribution of values",
          .x = {"Value ÷ its vector's RMS"},
          .y = {"Density", Axis::Scale::log},
          .series = {density("Before", theme::kReference, effect.before.histogram),
                     density("After", theme::series(subject().active), effect.after.histogram),
                     gaussian}};
}

void RotationView::show_tables(const RotationEffect& effect, const RotationTrials& trials) {
  spread_->set_rows(
      {{{"Before"}, figure(effect.before.kurtosis), figure(effect.before.peak_to_rms)},
       {{"After"}, figure(effect.after.kurtosis), figure(effect.after.peak_to_rms)},
       {{"A Gaussian"}, figure(3), {}}});

  const Selection selection = subject().selection;
  std::vector<FigureTable::Row> rows;
  for (const auto& [choice, trial] : trials) {
    const LayerErrors& errors = trial.if_quantized[selection.layer];
    rows.push_back({{title_of(choice) +
                     (choice == rotation_choice_of(subject().codec()) ? " (in use)" : "")}});
    for (const Metric metric : {nmse_of(selection.side), Metric::output_nmse}) {
      const int row = selection.with(metric).row_in(subject().layer().shape);
      rows.back().push_back(figure(errors[metric].empty() ? qQNaN() : errors[metric][row]));
    }
  }
  errors_->horizontalHeaderItem(1)->setText(this->subject().title(nmse_of(selection.side)));
  errors_->setToolTip(tooltip(subject().provenance()));
  errors_->set_rows(rows);
}

void RotationView::show_gains(const RotationTrials& trials) {
  const Metric metric = subject().selection.metric;
  const Analysis& unrotated = trials.at(RotationChoice::none);
  std::vector<Map> maps;
  for (const RotationChoice choice : {RotationChoice::hadamard, RotationChoice::seeded_signs}) {
    maps.push_back(layer_map(
        title_of(choice) + " against no rotation, in dB", subject().plan, [&](size_t layer) {
          return change_in_decibels(unrotated.if_quantized[layer],
                                    trials.at(choice).if_quantized[layer], metric);
        }));
    maps.back().legend =
        this->subject().title(metric) + ", measured. Blue: rotation gains. Red: it loses.";
  }
  share_scale(maps, ColourScale::Kind::diverging);
  plain_gain_->set_map(std::move(maps[0]));
  seeded_gain_->set_map(std::move(maps[1]));
}

}  // namespace kvlens
