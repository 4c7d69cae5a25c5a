#include "views/panels/codec_titles.h"

#include <QHash>
#include <QRegularExpression>

#include "core/measure/errors/rotation_effect.h"
#include "views/wording.h"

namespace kvlens {
namespace {

// In the order of each enumeration.
const QStringList kCodeTitles{"None",         "Integer",  "FP8 E4M3", "Lloyd-Max",
                              "FP8 E5M2",     "FP4 E2M1", "IQ4_NL",   "Exact Beta",
                              "Trellis",      "K-means",  "Octave",   "Uniform (Gaussian)",
                              "Short trellis"};
const QStringList kScaleTitles{"None",
                               "Vector norm",
                               "Min-max",
                               "Absmax",
                               "Least squares",
                               "Min-max (KIVI, quanto)",
                               "KVTuner min-max",
                               "llm-compressor absmax",
                               "vLLM zero point",
                               "FastDeploy absmax",
                               "ggml absmax",
                               "ggml signed absmax",
                               "ggml min-max",
                               "ggml power of two",
                               "MX power of two",
                               "NVFP4 two-level",
                               "Static",
                               "FastDeploy static",
                               "transformers static",
                               "NVFP4, global scale 1",
                               "FP8 block scale",
                               "Power of two, rounded up",
                               "SGLang power of two",
                               "DeepSeek power of two",
                               "Nearest power of two",
                               "Octave unbiased",
                               "Unbiased",
                               "KVarN, for keys",
                               "KVarN, for values"};
const QStringList kRotationTitles{"None",        "Hadamard", "Signs + Hadamard", "Dense random",
                                  "llama.cpp's", "vLLM's",   "Octave's"};

/// Of options and of their choices, by their spellings in the YAML.
const QHash<QString, QString> kOptionTitles{{"before_rope", "Quantize before RoPE"},
                                            {"rope_block", "Tokens per RoPE block"},
                                            {"basis", "Calibrated basis"},
                                            {"oscar", "OSCAR"},
                                            {"wush", "WUSH"},
                                            {"clip", "Clip at percentile"},
                                            {"half_bit", "Half a bit more"},
                                            {"centre", "Subtract the mean"},
                                            {"balance", "Balance the channels"},
                                            {"split", "Largest channels with an extra bit (%)"},
                                            {"outliers", "Outliers per vector"},
                                            {"group", "Channels per scale"},
                                            {"token_group", "Tokens per scale"},
                                            {"per", "Static scale per"},
                                            {"observer", "Calibration range"},
                                            {"min_max", "Min-max"},
                                            {"mse", "Lowest MSE"},
                                            {"four_over_six", "Four over six scaling"},
                                            {"wide_channels", "First channels with an extra bit"},
                                            {"qjl", "QJL residual bit"},
                                            {"batch", "Tokens quantized at once"},
                                            {"delay", "Newest tokens unquantized"}};

QString title_of_spelling(std::string_view spelling) {
  return kOptionTitles.value(text(spelling), capitalized(text(spelling).replace('_', ' ')));
}

/// `field` is the key whose value `spelling` is.
QString title_of_value(const QString& field, const std::string& spelling) {
  const auto place_in = [&](std::span<const std::string_view> names) {
    return std::ranges::find(names, spelling) - names.begin();
  };
  if (field == "code") return kCodeTitles.value(place_in(kCodeNames), text(spelling));
  if (field == "scale") return kScaleTitles.value(place_in(kScaleNames), text(spelling));
  if (field != "rotation") return title_of_spelling(spelling);
  Codec codec;
  codec.transforms.get<Rotate>().kind = static_cast<Rotation>(place_in(kRotationNames));
  return kRotationTitles.value(static_cast<int>(rotation_choice_of(codec)), text(spelling));
}

}  // namespace

QStringList code_titles() { return kCodeTitles; }
QStringList rotation_titles() { return kRotationTitles; }
QString title_of(ScaleRule scale) { return kScaleTitles[static_cast<int>(scale)]; }
QString title_of(const CodecOption& option) { return title_of_spelling(option.key); }

QStringList choice_titles(const CodecOption& option) {
  QStringList titles;
  for (const std::string_view choice : option.choices) titles << title_of_spelling(choice);
  return titles;
}

QString requirement_of(const CodecOption& option) {
  // `needs` is written for the YAML, as in "scale 'range' or 'kvtuner'". Each quoted value belongs
  // to the key that was named last.
  static const QRegularExpression words(R"(\b(code|scale|rotation|observer)\b|'(\w+)')");
  const QString needs = text(option.needs);
  QString sentence = needs;
  QString field;
  for (const QRegularExpressionMatch& word : words.globalMatch(needs)) {
    if (word.hasCaptured(1)) {
      field = word.captured(1);
    } else {
      sentence.replace(word.captured(),
                       "“" + title_of_value(field, word.captured(2).toStdString()) + "”");
    }
  }
  return "This option needs " +
         sentence.replace("observer", title_of_spelling("observer").toLower()) + ".";
}

QString codec_help(const QString& help, std::string_view key) {
  return wrapping_tooltip(help + "\nYAML key: " + text(key));
}

}  // namespace kvlens
