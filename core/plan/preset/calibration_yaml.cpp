#include "core/plan/preset/calibration_yaml.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>

#include "core/base/text.h"
#include "core/plan/preset/codec_yaml.h"
#include "core/plan/preset/fit_file.h"
#include "core/plan/preset/model_identity_yaml.h"

namespace kvlens {
namespace {

constexpr size_t kLongestPlainList = 32;
constexpr size_t kMaxNumbers = size_t{1} << 25;  // aliases could otherwise multiply a short file
constexpr size_t kMaxListed = size_t{1} << 22;
constexpr size_t kMaxEntries = size_t{1} << 18;
constexpr auto kSideNames = std::to_array({name_of(Side::key), name_of(Side::value)});

class CalibrationReader {
 public:
  CalibrationReader(SourceLines& lines, FitFiles files) : lines_(lines), files_(files) {}

  Calibration calibration(const YamlEntry& item, const BySide<Codec>& codecs,
                          std::span<const Preset> bases) {
    const YamlEntry::Map found =
        item.members({"side", "codec", "origin", "model", "source", "texts", "layers", "fits"});
    if (!found.contains("side") || found.contains("layers") == found.contains("fits"))
      item.fail("a calibration needs the keys 'side' and 'layers', or 'fits' in place of 'layers'");
    const auto side = static_cast<Side>(found.at("side").choice(kSideNames));
    Calibration read{
        side, found.contains("codec") ? read_codec(found.at("codec"), side, bases) : codecs[side]};
    if (!read.codec.needs_fit())
      item.fail(
          "this codec has nothing to calibrate; remove the calibration, or use a codec with a "
          "static scale, such as fp8_tensor");
    for (const auto& [key, entry] : found) {
      if (key == "model") {
        read.model = read_model_identity(entry);
        counted(entry, read.model.name + read.model.weights_id + read.model.type);
      }
      if (key == "source") read.source = counted(entry, entry.text());
      if (key == "origin" && entry.choice(std::array{name_of(FitOrigin::loaded),
                                                     name_of(FitOrigin::calibrated)}) == 1) {
        read.origin = FitOrigin::calibrated;
      }
      if (key != "texts") continue;
      for (const YamlEntry& text : entry.items()) read.texts.push_back(text_print(text));
    }
    lines_.calibration[side] = item.line;
    if (found.contains("fits")) {
      read.layers = fits_in_file(found.at("fits"));
      return read;
    }
    for (const YamlEntry& layer : found.at("layers").members()) {
      const std::optional<int64_t> index = parse_integer(layer.key);
      if (!index || *index < 0 || *index >= kMaxLayers)
        layer.fail(fmt::format("expected a layer index (0 or more), found '{}'", layer.key));
      if (!read.layers.emplace(static_cast<LayerIndex>(*index), fit(layer)).second)
        layer.fail(fmt::format("layer {} is given twice", *index));
      lines_.scales[side][static_cast<LayerIndex>(*index)] = layer.line;
    }
    return read;
  }

 private:
  std::map<LayerIndex, Fit> fits_in_file(const YamlEntry& entry) {
    const YamlEntry::Map found = entry.members({"file", "id"});
    if (found.size() != 2) entry.fail("fits: expected the keys 'file' and 'id'");
    if (files_ == FitFiles::refused)
      entry.fail("fits: only a preset that is opened from a file can name a file of fits");
    const std::filesystem::path name = found.at("file").one_line();
    if (name.has_parent_path())
      entry.fail("fits: the file must be in the preset's own folder, and be named without a path");
    const std::string id = found.at("id").one_line();
    std::map<LayerIndex, Fit> fits = entry.at_line(
        [&] { return read_fits(std::filesystem::path(*entry.origin).parent_path() / name, id); });
    for (const auto& [layer, fit] : fits) {
      for (const FitArray& array : fit_arrays()) counted(entry, std::span(fit.*array.member));
    }
    return fits;
  }

  template <typename Items>
  Items counted(const YamlEntry& entry, Items items) {
    numbers_ += items.size();
    // A number in a list takes as long to read as dozens in base64.
    if (entry.node.IsSequence()) listed_ += items.size();
    if (++entries_ > kMaxEntries || listed_ > kMaxListed || numbers_ > kMaxNumbers) {
      entry.fail(
          fmt::format("this preset has too many numbers; the limit is {}, or {} in plain lists",
                      kMaxNumbers, kMaxListed));
    }
    return items;
  }

  TextFingerprint text_print(const YamlEntry& text) {
    const YamlEntry::Map found = text.members({"tokens", "digests", "ngrams"});
    if (!found.contains("tokens") || !found.contains("digests"))
      text.fail("each entry of 'texts' needs the keys 'tokens' and 'digests'");
    TextFingerprint print{found.at("tokens").integer(0, kMaxTokens), {}};
    for (const YamlEntry& digest : counted(text, found.at("digests").items())) {
      const std::string digits = digest.text();
      const char* end = digits.data() + digits.size();
      if (std::from_chars(digits.data(), end, print.digests.emplace_back(), 16).ptr != end)
        digest.fail("digests: expected hexadecimal digits");
    }
    if (found.contains("ngrams")) print.ngrams = counted(text, ngrams(found.at("ngrams")));
    return print;
  }

  static std::vector<uint64_t> ngrams(const YamlEntry& entry) {
    const std::vector<unsigned char> bytes = YAML::DecodeBase64(entry.text());
    if (bytes.empty() || bytes.size() % TextFingerprint::kNgramBytes != 0)
      entry.fail("ngrams: expected 48-bit hashes in base64");
    std::vector<uint64_t> hashes(bytes.size() / TextFingerprint::kNgramBytes);
    for (size_t i = 0; i < hashes.size(); ++i)
      std::memcpy(&hashes[i], &bytes[i * TextFingerprint::kNgramBytes],
                  TextFingerprint::kNgramBytes);
    return hashes;
  }

  Fit fit(const YamlEntry& layer) {
    std::vector<std::string> known;
    for (const FitArray& array : fit_arrays()) known.emplace_back(array.key);
    Fit read;
    for (auto [key, entry] :
         counted(layer, layer.node.IsNull() ? YamlEntry::Map() : layer.members(known))) {
      entry.key = fmt::format("layer {}, {}", layer.key, key);
      read.*std::ranges::find(fit_arrays(), key, &FitArray::key)->member =
          counted(entry, numbers(entry));
    }
    return read;
  }

  static std::vector<float> numbers(const YamlEntry& entry) {
    std::vector<float> read;
    if (entry.node.Tag() == "tag:yaml.org,2002:binary") {
      const std::vector<unsigned char> bytes = YAML::DecodeBase64(entry.text());
      if (bytes.empty() || bytes.size() % sizeof(float) != 0)
        entry.fail(entry.key + ": expected float32 numbers in base64");
      read.resize(bytes.size() / sizeof(float));
      std::memcpy(read.data(), bytes.data(), bytes.size());
      return read;
    }
    for (const YamlEntry& item : entry.one_or_more()) {
      read.push_back(static_cast<float>(item.real()));
    }
    return read;
  }

  SourceLines& lines_;
  FitFiles files_;
  size_t numbers_ = 0;
  size_t listed_ = 0;
  size_t entries_ = 0;
};

void write_numbers(YAML::Emitter& out, const std::vector<float>& numbers) {
  if (numbers.size() > kLongestPlainList ||
      !std::ranges::all_of(numbers, [](float number) { return std::isfinite(number); })) {
    out << YAML::Binary(reinterpret_cast<const unsigned char*>(numbers.data()),
                        numbers.size() * sizeof(float));
    return;
  }
  out << YAML::BeginSeq;
  for (const float number : numbers) out << fmt::format("{:.9g}", number);
  out << YAML::EndSeq;
}

void write_text_print(YAML::Emitter& out, const TextFingerprint& text) {
  out << YAML::Flow << YAML::BeginMap << "tokens" << text.tokens << "digests" << YAML::BeginSeq;
  for (const uint64_t digest : text.digests)
    out << YAML::SingleQuoted << fmt::format("{:016x}", digest);
  out << YAML::EndSeq;
  std::vector<unsigned char> bytes(text.ngrams.size() * TextFingerprint::kNgramBytes);
  for (size_t i = 0; i < text.ngrams.size(); ++i)
    std::memcpy(&bytes[i * TextFingerprint::kNgramBytes], &text.ngrams[i],
                TextFingerprint::kNgramBytes);
  if (!bytes.empty()) out << "ngrams" << YAML::Binary(bytes.data(), bytes.size());
  out << YAML::EndMap;
}

void write_calibration(YAML::Emitter& out, const Calibration& calibration,
                       const std::string& fit_file) {
  out << YAML::BeginMap << "side" << std::string(name_of(calibration.side)) << "codec"
      << YAML::Flow;
  write_codec(out, calibration.codec);
  out << "origin" << std::string(name_of(calibration.origin));
  if (calibration.model != ModelIdentity()) write_model_identity(out << "model", calibration.model);
  if (!calibration.source.empty()) write_text(out << "source", calibration.source);
  if (!calibration.texts.empty()) {
    out << "texts" << YAML::BeginSeq;
    for (const TextFingerprint& text : calibration.texts) write_text_print(out, text);
    out << YAML::EndSeq;
  }
  if (!fit_file.empty() && !calibration.layers.empty()) {
    write_text(out << "fits" << YAML::Flow << YAML::BeginMap << "file", fit_file);
    out << "id" << YAML::SingleQuoted << fits_id(calibration) << YAML::EndMap << YAML::EndMap;
    return;
  }
  out << "layers" << YAML::BeginMap;
  for (const auto& [index, fit] : calibration.layers) {
    out << to_int(index) << YAML::Flow << YAML::BeginMap;
    for (const FitArray& array : fit_arrays()) {
      if (!(fit.*array.member).empty())
        write_numbers(out << std::string(array.key), fit.*array.member);
    }
    out << YAML::EndMap;
  }
  out << YAML::EndMap << YAML::EndMap;
}

}  // namespace

std::vector<SharedCalibration> read_calibrations(const YamlEntry& list, const BySide<Codec>& codecs,
                                                 std::span<const Preset> bases, SourceLines& lines,
                                                 FitFiles files) {
  CalibrationReader reader(lines, files);
  std::vector<SharedCalibration> all;
  for (const YamlEntry& item : list.items()) {
    Calibration read = reader.calibration(item, codecs, bases);
    if (const SharedCalibration like = find_calibration(all, read.side, read.codec);
        like && like->codec == read.codec) {
      item.fail(fmt::format("the {}s have two calibrations for one codec", name_of(read.side)));
    }
    all.emplace_back(std::move(read));
  }
  return all;
}

void write_calibrations(YAML::Emitter& out, std::span<const SharedCalibration> calibrations,
                        const std::string& fit_file) {
  out << YAML::BeginSeq;
  for (const SharedCalibration& calibration : calibrations)
    write_calibration(out, *calibration, fit_file);
  out << YAML::EndSeq;
}

}  // namespace kvlens
