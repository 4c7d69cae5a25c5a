#include "core/workbench/tables/diagnosis_tables.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace kvlens {
namespace {

/// From this standard deviation on, noise reorders tokens whose weights differ by a factor of 2.
constexpr double kHarmfulLogitNoise = 0.5;
constexpr size_t kChannelsNamed = 4;

std::string side_sentence(const Focus& focus, const HeadDiagnosis& found, Side side) {
  const std::string own = number_text(found.nmse[side], 2);
  const std::string output = number_text(found.output_alone[side], 2);
  if (focus.layer().shape.mla) {
    return fmt::format("Its {} has an error of {}, and alone causes an output error of {}.",
                       side == Side::key ? "latent" : "RoPE key", own, output);
  }
  return fmt::format("Its {}s have an error of {}, and alone cause an output error of {}.",
                     name_of(side), own, output);
}

std::string noise_sentences(const HeadDiagnosis& found) {
  std::string text = fmt::format(
      "That error puts noise of ±{} on each logit, {}.", number_text(found.logit_noise, 2),
      found.logit_noise >= kHarmfulLogitNoise
          ? fmt::format("which moves a token's weight by a factor of about {}",
                        number_text(std::exp(found.logit_noise), 2))
          : "which hardly moves the weights");
  const std::vector<double> shares = found.noise_shares();
  std::vector<size_t> channels = indices_below<size_t>(shares.size());
  std::ranges::stable_sort(channels, std::greater(), [&](size_t c) { return shares[c]; });
  channels.resize(std::min(channels.size(), kChannelsNamed));
  double named = 0;
  for (const size_t channel : channels) named += shares[channel];
  const double even = static_cast<double>(channels.size()) / static_cast<double>(shares.size());
  std::ranges::sort(channels);
  return text + (named > 3 * even ? fmt::format(" Channels {} carry {:.0f}% of the noise, as the "
                                                "queries or the errors are large there.",
                                                fmt::join(channels, ", "), 100 * named)
                                  : " The noise is spread over the channels, so it comes from the "
                                    "size of the queries and keys.");
}

}  // namespace

std::vector<std::string> diagnosis_text(const Focus& focus, const HeadDiagnosis& found) {
  std::vector lines{fmt::format("Layer {}, head {} (KV head {}) {} an output error of {}{}.",
                                focus.layer().shape.index, focus.selection.head, focus.kv_head(),
                                focus.layer().ignored ? "would have" : "has",
                                number_text(found.output_nmse, 2),
                                focus.layer().ignored ? " if the layer were quantized" : "")};
  if (found.nmse.key > 0)
    lines.push_back(side_sentence(focus, found, Side::key) +
                    (std::isfinite(found.logit_noise) ? " " + noise_sentences(found) : ""));
  if (found.nmse.value > 0) lines.push_back(side_sentence(focus, found, Side::value));
  const AttentionShape& shape = found.attention;
  lines.push_back(
      fmt::format("Its attention is spread over about {:.0f} tokens, and the heaviest gets "
                  "{:.0f}%. The first token gets {:.0f}%, and the last {} get {:.0f}%.",
                  shape.effective_tokens, 100 * shape.top_weight, 100 * shape.first_share,
                  AttentionShape::kRecentTokens, 100 * shape.recent_share));
  return lines;
}

Table cure_table(const Focus& focus, const HeadDiagnosis& found) {
  Table table{.caption = focus.provenance()};
  table.add(Column::of_text("Cure"), found.cures,
            [](const Cure& cure) { return Cell{cure.title}; });
  table.add({"Output error", "Of this head, with the cure"}, found.cures,
            [](const Cure& cure) { return number_cell(cure.output_nmse); });
  table.add(Column::in("%", "Error left", "As a share of this head's output error now"),
            found.cures,
            [&](const Cure& cure) { return percent_cell(cure.output_nmse / found.output_nmse); });
  table.add(
      Column::in("%", "Cache growth", "Of the whole encoded cache, at the deployment's context"),
      found.cures, [&](const Cure& cure) {
        const double growth =
            100 * static_cast<double>(cure.added_bytes) / static_cast<double>(found.cache_bytes);
        return Cell{fmt::format("{:+.2f}%", growth), growth};
      });
  table.notes = {
      "Only KV Lens's plugin has settings for single heads and for unquantized tokens. With "
      "another engine, ignore the layer instead."};
  return table;
}

}  // namespace kvlens
