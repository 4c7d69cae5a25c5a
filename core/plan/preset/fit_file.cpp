#include "core/plan/preset/fit_file.h"

#include <algorithm>
#include <cstring>

#include "core/base/safetensors.h"
#include "core/base/text.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/plan/preset/yaml_patch.h"

namespace kvlens {
namespace {

constexpr const char* kFitsMark = "kvlens_fits";
constexpr const char* kFitsVersion = "1";

Output fits_beside(const Output& preset) { return {fit_file_of(preset.path()), fits_kind()}; }

/// The tensors are named ID.LAYER.ARRAY.
Safetensors stored_fits(const Preset& preset) {
  Safetensors content{{}, {{kFitsMark, kFitsVersion}}};
  for (const SharedCalibration& calibration : preset.calibrations) {
    const std::string id = fits_id(*calibration);
    for (const auto& [layer, fit] : calibration->layers) {
      for (const FitArray& array : fit_arrays()) {
        const std::vector<float>& numbers = fit.*array.member;
        const std::string_view bytes(reinterpret_cast<const char*>(numbers.data()),
                                     numbers.size() * sizeof(float));
        if (!numbers.empty())
          content.tensors[fmt::format("{}.{}.{}", id, layer, array.key)] =
              stored_tensor(DType::float32, {std::ssize(numbers)}, {bytes, calibration});
      }
    }
  }
  return content;
}

}  // namespace

std::string fits_id(const Calibration& calibration) {
  size_t digest = 0;
  for (const auto& [layer, fit] : calibration.layers)
    digest = (digest * 31 + static_cast<size_t>(to_int(layer))) * 31 + fit.digest();
  return fmt::format("{:016x}", digest);
}

std::map<LayerIndex, Fit> read_fits(const std::filesystem::path& file, const std::string& id) {
  if (std::error_code ignored; !std::filesystem::exists(file, ignored))
    throw InputError("{} is missing. It holds this preset's fits, so copy it with the preset",
                     file.string());
  Safetensors content = read_safetensors(file);
  if (content.metadata[kFitsMark] != kFitsVersion)
    throw InputError("{} is not a file of fits that this KV Lens reads", file.string());
  std::map<LayerIndex, Fit> fits;
  for (const auto& [name, tensor] : content.tensors) {
    if (!name.starts_with(id + ".")) continue;
    const std::string place = name.substr(id.size() + 1);
    const size_t dot = place.find('.');
    const std::optional<int64_t> layer = parse_integer(place.substr(0, dot));
    const auto array = std::ranges::find(fit_arrays(), place.substr(dot + 1), &FitArray::key);
    if (!layer || *layer < 0 || *layer >= kMaxLayers || array == fit_arrays().end() ||
        tensor.type != "F32")
      tensor.fail("expected F32 numbers named ID.LAYER.ARRAY");
    std::vector<float>& numbers = fits[static_cast<LayerIndex>(*layer)].*array->member;
    numbers.resize(tensor.size / sizeof(float));
    tensor.data().bytes.copy(reinterpret_cast<char*>(numbers.data()), tensor.size);
  }
  if (fits.empty())
    throw InputError("{} holds another preset's fits, and none with the id {}", file.string(), id);
  return fits;
}

bool needs_fit_file(const Preset& preset) {
  return std::ranges::any_of(preset.calibrations, [](const SharedCalibration& one) {
    return one->codec.transforms.has<Basis>();
  });
}

FileKind fits_kind() {
  return {"a file of fits", [](const std::filesystem::path& path) {
            return read_safetensors(path).metadata.contains(kFitsMark);
          }};
}

std::string fit_file_bytes(const Preset& preset) { return safetensors_bytes(stored_fits(preset)); }

void check_room_for_fits(const Output& output) {
  if (!output.is_stream()) fits_beside(output);
}

void write_preset(const Output& output, const Preset& preset, const std::string& yaml) {
  if (output.is_stream() || !needs_fit_file(preset))
    return output.write(yaml.empty() ? to_yaml(preset) : yaml);
  const Output beside = fits_beside(output);
  const std::string own = to_yaml(preset, beside.path().filename());
  const std::string text = yaml.empty() ? own : with_section(yaml, own, "calibration");
  PendingWrite pending(output, std::array{std::string_view(text)});
  write_safetensors(beside, stored_fits(preset));
  pending.commit();
}

std::string self_contained(const std::string& yaml, const Preset& preset) {
  return needs_fit_file(preset) ? with_section(yaml, to_yaml(preset), "calibration") : yaml;
}

}  // namespace kvlens
