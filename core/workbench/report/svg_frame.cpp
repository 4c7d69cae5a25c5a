#include "core/workbench/report/svg_frame.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/workbench/report/html.h"

namespace kvlens::svg {
namespace {

constexpr double kMostTicks = 7;

/// Multiples of 1, 2 or 5 times a power of ten.
std::vector<double> even_steps(AxisRange range, double smallest_step) {
  const double rough = std::max((range.high - range.low) / kMostTicks, smallest_step);
  const double decade = std::pow(10, std::floor(std::log10(rough)));
  const double multiple = rough / decade;
  const double step = decade * (multiple <= 1 ? 1 : multiple <= 2 ? 2 : multiple <= 5 ? 5 : 10);
  const double first = std::ceil(range.low / step);
  std::vector<double> values;
  for (int i = 0; i <= kMostTicks && (first + i) * step <= range.high; ++i)
    values.push_back((first + i) * step);
  return values;
}

/// Powers of the base; over a few decades, 2 and 5 times those too.
std::vector<double> powers(AxisRange range, double base) {
  const double low = std::log(range.low) / std::log(base);
  const double high = std::log(range.high) / std::log(base);
  const int stride = std::max(static_cast<int>(std::ceil((high - low) / kMostTicks)), 1);
  const bool is_subdivided = base == 10 && 3 * (high - low) <= kMostTicks;
  std::vector<double> values;
  for (int power = static_cast<int>(std::floor(low)); power <= high; power += stride) {
    for (const double multiple : {1, 2, 5}) {
      const double value = multiple * std::pow(base, power);
      if ((multiple == 1 || is_subdivided) && value >= range.low && value <= range.high)
        values.push_back(value);
    }
  }
  return values;
}

}  // namespace

double Scale::share_of(double value) const {
  const bool is_log = kind == Axis::Scale::log || kind == Axis::Scale::log2;
  const double share = is_log ? std::log(value / range.low) / std::log(range.high / range.low)
                              : (value - range.low) / (range.high - range.low);
  return share > 0 ? std::min(share, 1.0) : 0;
}

std::vector<Tick> Scale::ticks() const {
  if (!(range.low < range.high && std::isfinite(range.high - range.low))) return {};
  const bool is_whole = kind == Axis::Scale::log2 || kind == Axis::Scale::integer;
  const bool spans_decades = kind == Axis::Scale::log && range.high > 8 * range.low;
  std::vector<Tick> all;
  for (const double value : kind == Axis::Scale::log2 ? powers(range, 2)
                            : spans_decades           ? powers(range, 10)
                                                      : even_steps(range, is_whole ? 1 : 0)) {
    all.push_back({share_of(value), is_whole
                                        ? length_text(std::llround(value))
                                        : replace_all(fmt::format("{:g}", value), "e-0", "e-")});
  }
  return all;
}

std::vector<Tick> flipped(std::vector<Tick> ticks) {
  for (Tick& tick : ticks) tick.share = 1 - tick.share;
  return ticks;
}

std::string text_at(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y + 4, anchor,
                     html_escaped(text));
}

std::string x_axis(std::span<const Tick> ticks, const std::string& label) {
  std::string drawing = text_at(kWidth / 2, kHeight + 26, "middle", label);
  for (const Tick& tick : ticks)
    drawing += text_at(kWidth * tick.share, kHeight + 10, "middle", tick.label);
  return drawing;
}

std::string y_axis(std::span<const Tick> ticks, const std::string& label) {
  std::string drawing =
      R"svg(<g transform="rotate(-90)">)svg" + text_at(-kHeight / 2, -53, "middle", label) + "</g>";
  for (const Tick& tick : ticks) drawing += text_at(-5, kHeight * tick.share, "end", tick.label);
  return drawing;
}

std::string ribbon(const Ribbon& kinds, const Scale& x) {
  std::string drawing;
  for (const ShadedRanges& kind : kinds) {
    std::string path;
    for (const AxisRange range : kind.ranges) {
      const double left = kWidth * x.share_of(range.low);
      const double width = kWidth * x.share_of(range.high) - left;
      path +=
          fmt::format("M{:.1f} -7h{:.1f}v5H{:.1f}z", left, width - std::min(width / 4, 0.8), left);
    }
    drawing += fmt::format(R"(<path fill="{}" opacity="{:g}" d="{}"/>)", css_colour(kind.colour),
                           kind.colour.opacity, path);
  }
  return drawing;
}

std::string legend(std::span<const LegendEntry> entries) {
  std::string html;
  for (const LegendEntry& entry : entries)
    html += html_keyed(entry.symbol, entry.colour, entry.name) + "&emsp;";
  return html;
}

std::string figure(const std::string& title, const std::string& legend,
                   const std::string& drawing) {
  return fmt::format(
      R"(<figure><figcaption>{0}</figcaption><small>{1}</small>)"
      R"(<svg viewBox="-62 -8 490 254" role="img" aria-label="{0}" font-size="11" )"
      R"(fill="currentColor" stroke-linecap="round" stroke-linejoin="round">{2}</svg></figure>)"
      "\n",
      html_escaped(title), legend, drawing);
}

}  // namespace kvlens::svg
