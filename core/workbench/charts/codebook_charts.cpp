#include "core/workbench/charts/codebook_charts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/runtime/codec/codec_table.h"
#include "core/workbench/charts/presets.h"

namespace kvlens {
namespace {

double fraction(double part, double whole) { return whole > 0 ? part / whole : 0; }

double share_of_values(const CodeUsage& usage, int64_t count) {
  return fraction(static_cast<double>(count), static_cast<double>(usage.histogram.total()));
}

std::string scaled_value_label(const Codec& codec) {
  std::string value = rotation_of(codec) == Rotation::none ? "Value" : "Rotated value";
  switch (codec.scale) {
    case ScaleRule::none: return value;
    case ScaleRule::norm:
    case ScaleRule::unbiased:
    case ScaleRule::best_fit: return value + " / vector norm";
    case ScaleRule::min_max: return "(" + value + " − minimum) / scale";
    default: return value + " / scale";
  }
}

}  // namespace

std::string code_usage_summary(const CodeUsage& usage) {
  std::string summary = fmt::format(
      "{} of {} codes used  ·  Entropy: {} of {} bits  ·  Clipped: {} of the values, causing {} of "
      "the error  ·  Flushed\u00A0to\u00A0zero:\u00A0{}",
      std::ranges::count_if(usage.codes, [](const CodeUse& use) { return use.count > 0; }),
      usage.codes.size(), number_text(usage.entropy()), usage.bits,
      percent_text(share_of_values(usage, usage.clipped.count)),
      percent_text(fraction(usage.clipped.error, usage.total_error())),
      percent_text(share_of_values(usage, usage.flushed.count)));
  if (usage.overflowed_vectors > 0) {
    summary += fmt::format(
        "\nOverflow: {} of the vectors decode to infinity. The shares of the error leave them out.",
        usage.overflowed_vectors);
  }
  return summary;
}

std::string code_usage_note(const Focus& focus, const CodeUsage& usage) {
  std::vector notes{focus.ignored_note(), focus.calibration_note(usage.fit)};
  if (usage.channels < focus.layer().shape.dim[focus.selection.side])
    notes.push_back(fmt::format("This shows the {} channels that get {} bits.", usage.channels,
                                focus.codec().is_graded() ? "the most" : "fewer"));
  if (is_trellis(focus.codec().code))
    notes.emplace_back(
        "A trellis code has twice as many levels as its bits can index, and does not always pick "
        "the nearest one.");
  return joined_distinct(notes);
}

Chart value_histogram_chart(const Focus& focus, const CodeUsage& usage, Axis::Scale y_scale) {
  const Codec& codec = focus.codec();
  Series values{"Measured values", Colour::preset(focus.active), Series::Style::area};
  for (size_t bin = 0; bin < usage.histogram.counts.size(); ++bin) {
    values.x.push_back(usage.histogram.centre(bin));
    values.y.push_back(100 * share_of_values(usage, usage.histogram.counts[bin]));
  }
  VerticalLines levels{codec.code == Code::lloyd_max ? "Centroids" : "Levels",
                       Colour::text().faded(0.7)};
  for (const CodeUse& use : usage.codes) levels.x.push_back(use.level);

  Chart chart{
      .title = fmt::format("{}: the input to {}'s quantizer", focus.place(), label_of(codec)),
      .x = {scaled_value_label(codec)},
      .y = {"Share of values (%)", y_scale},
      .series = {values},
      .lines = {levels},
      .subject = selected_head_subject(focus)};
  if (!is_trellis(codec.code))
    chart.lines.push_back({"Decision boundaries", Colour::reference(), true, usage.boundaries});
  if (usage.clipped.count > 0) {
    chart.shades = {{"Clipped",
                     Colour::error(),
                     {{-INFINITY, usage.reach.first}, {usage.reach.second, INFINITY}}}};
  }
  chart.hover = [usage](double x, double) {
    const CodeUse& use =
        usage.codes[std::ranges::upper_bound(usage.boundaries, x) - usage.boundaries.begin()];
    return fmt::format("The level nearest to {} is {} (code {})\n{} values get that code",
                       number_text(x, 4), number_text(use.level, 6), use.code, use.count);
  };
  return chart;
}

Chart code_usage_chart(const Focus& focus, const CodeUsage& usage, Axis::Scale y_scale) {
  const std::vector<double> ranks = counting(usage.codes.size());
  Series used{"Share of the values", Colour::preset(focus.active), Series::Style::bars, ranks};
  Series error{"Share of the error", Colour::text(), Series::Style::line, ranks};
  const double total_error = usage.total_error();
  for (const CodeUse& use : usage.codes) {
    used.y.push_back(100 * share_of_values(usage, use.count));
    error.y.push_back(100 * fraction(use.error, total_error));
  }
  return {.title = "Use of each code, counted in the encoded bytes",
          .x = {"Level, from lowest to highest", Axis::Scale::integer},
          .y = {"Share (%)", y_scale},
          .series = {used, error},
          .hover =
              [usage, ranks, total_error](double x, double) {
                const CodeUse& use = usage.codes[nearest_index(ranks, x)];
                return fmt::format("Code {}, level {}\n{} values ({})\n{} of the error", use.code,
                                   number_text(use.level, 6), use.count,
                                   percent_text(share_of_values(usage, use.count)),
                                   percent_text(fraction(use.error, total_error)));
              },
          .subject = selected_head_subject(focus)};
}

}  // namespace kvlens
