#include "core/workbench/charts/advice_chart.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/workbench/tables/advice_text.h"

namespace kvlens {

Chart advice_chart(const Advice& advice) {
  Chart chart{.title = "Quality against capacity"};
  const int64_t context = advice.question.deployment().context;
  chart.x.label = fmt::format("Sequences of {} tokens that fit (estimated)", length_text(context));
  chart.y = {"Mean KL (measured)", Axis::Scale::log};
  if (!advice.today().quality) {
    chart.placeholder = "The plans have not been measured yet.";
    return chart;
  }
  const auto sequences = [=](int64_t tokens) {
    return static_cast<double>(tokens) / static_cast<double>(context);
  };
  const double goal =
      std::max(sequences(advice.needed_tokens), static_cast<double>(advice.needed_sequences));
  AxisRange span{goal, goal};
  Series all{"Plans", Colour::reference(), Series::Style::circles};
  Series best{"Recommended", Colour::preset(0), Series::Style::diamonds};
  Series offered{"With the plugin", Colour::preset(1), Series::Style::diamonds};
  const std::vector<Candidate> shown = shown_candidates(advice);
  for (size_t i = 0; i < shown.size(); ++i) {
    const Candidate& own = shown[i];
    const double x = sequences(own.capacity.tokens);
    span = {std::min(span.low, x), std::max(span.high, x)};
    Series& series = i == advice.recommended ? best : i < advice.candidates.size() ? all : offered;
    series.x.push_back(x);
    series.y.push_back(own.kl());
    series.unserved_points.push_back(!own.is_served);
    series.point_labels.push_back(candidate_name(own));
    series.tooltips.push_back(fmt::format(
        "{}\n{}\n{} sequences, mean KL {}", candidate_name(own), candidate_verdict(advice, i),
        count_text(own.capacity.sequences), number_text(own.kl())));
  }
  if (!best.x.empty()) chart.series.push_back(std::move(best));
  chart.series.push_back(std::move(all));
  if (!offered.x.empty()) chart.series.push_back(std::move(offered));
  const auto add_level = [&](std::string name, Colour colour, double kl) {
    if (kl > 0)
      chart.series.push_back(
          {std::move(name), colour, Series::Style::dashes, {span.low, span.high}, {kl, kl}});
  };
  for (const auto& [yardstick, kl] : advice.yardsticks)
    add_level(yardstick_title(yardstick), Colour::ramp(0.15 + 0.3 * static_cast<int>(yardstick)),
              kl);
  add_level("KL limit", Colour::warning(), advice.question.goal.max_kl.value_or(0));
  if (!advice.question.goal.seeks_most)
    chart.lines.push_back({"Goal", Colour::warning(), false, {goal}});
  return chart;
}

}  // namespace kvlens
