#include "core/model/weights/checkpoint_scales.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/model/config/kv_quantization.h"
#include "core/model/formats/ggml_types.h"
#include "core/model/gguf/gguf_file.h"
#include "core/model/weights/checkpoint_config.h"
#include "core/plan/preset/plan.h"
#include "core/runtime/codec/codec_table.h"

namespace kvlens {
namespace {

/// Scales are floats; zero points have the type of their code.
std::vector<float> numbers_of(const StoredTensor& tensor) {
  if (tensor.type != "I8" && tensor.type != "F8_E4M3" && tensor.type != "F64") tensor.float_type();
  return ggml_values(tensor);
}

/// Of the first of these scales that the layer has. `what` is "scale" or "zero_point".
std::vector<float> find_numbers(const Tensors& tensors, const LayerShape& layer,
                                std::span<const char* const> names, std::string_view what) {
  const std::string module = stored_name(tensors, layer.module_name);
  for (const char* name : names) {
    const auto found = tensors.find(fmt::format("{}.{}", module, replace_all(name, "scale", what)));
    if (found != tensors.end()) return numbers_of(found->second);
  }
  return {};
}

std::span<const char* const> scale_names(Side side) {
  return side == Side::key ? kKeyScaleNames : kValueScaleNames;
}

/// What the scales were made for. A checkpoint that does not say has FP8 ones.
Codec static_codec_of(const Json& config) {
  const Codec declared = declared_kv_codec(config).value_or(find_codec("fp8_tensor").value());
  if (!declared.has_static_scale() && declared.observes_range()) return declared;
  // How widely a scale is shared is read from the tensors.
  return {.scale = ScaleRule::calibrated,
          .zero_point = declared.zero_point,
          .code = declared.code,
          .bits = declared.bits};
}

Calibration read_side(const Tensors& tensors, const ModelShape& shape, Side side,
                      const Codec& declared) {
  Calibration calibration{.side = side,
                          .codec = declared,
                          .origin = FitOrigin::loaded,
                          .model = shape,
                          .source = "the checkpoint"};
  for (const LayerShape& layer : shape.layers) {
    Fit fit;
    fit.scale = find_numbers(tensors, layer, scale_names(side), "scale");
    if (fit.scale.empty()) continue;
    if (declared.zero_point)
      fit.zero_point = find_numbers(tensors, layer, scale_names(side), "zero_point");
    calibration.layers[layer.index] = std::move(fit);
  }
  return calibration;
}

/// Going by the first layer that has scales.
Per granularity_of(const Calibration& calibration, const ModelShape& shape) {
  for (const LayerShape& layer : shape.layers) {
    if (!calibration.layers.contains(layer.index)) continue;
    const auto count = std::ssize(calibration.layers.at(layer.index).scale);
    return count == 1 ? Per::tensor : count == layer.kv_heads ? Per::head : Per::channel;
  }
  return Per::tensor;
}

/// Whether a codec differs from `loaded` only in where its scale comes from.
bool takes(const Codec& codec, const Codec& loaded) {
  return (codec.scale == ScaleRule::none || codec.scale == loaded.scale) &&
         codec.code == loaded.code && codec.bits == loaded.bits &&
         !has_transform_besides_rotation(codec) && rotation_of(codec) == Rotation::none &&
         codec.outliers == 0;
}

}  // namespace

std::map<LayerIndex, DeclaredScales> read_declared_scales(const Tensors& tensors,
                                                          const ModelShape& shape) {
  std::map<LayerIndex, DeclaredScales> all;
  bool has_any = shape.kv_scheme != KvScheme::none;
  for (const LayerShape& layer : shape.layers) {
    const auto read = [&](std::span<const char* const> names) {
      std::vector<float> scales = find_numbers(tensors, layer, names, "scale");
      if (scales.size() > kMaxHeads) scales.clear();  // no engine takes one for each channel
      std::ranges::replace_if(
          scales, [](float scale) { return !std::isfinite(scale); }, 0.0F);
      has_any = has_any || !scales.empty();
      return scales;
    };
    all[layer.index] = {{read(kKeyScaleNames), read(kValueScaleNames)}, read(kQueryScaleNames)};
  }
  if (!has_any) all.clear();
  return all;
}

std::vector<Calibration> read_checkpoint_scales(const std::filesystem::path& folder,
                                                const ModelShape& shape, const Codec& declared) {
  const Tensors tensors = read_weights(folder);
  return {read_side(tensors, shape, Side::key, declared),
          read_side(tensors, shape, Side::value, declared)};
}

Preset with_checkpoint_scales(Preset preset, const std::filesystem::path& folder,
                              const ModelShape& shape) {
  const Codec declared =
      static_codec_of(read_checkpoint_config(is_gguf(folder) ? folder : folder / "config.json"));
  std::vector<SharedCalibration> loaded;
  bool has_scales = false;
  for (Calibration& calibration : read_checkpoint_scales(folder, shape, declared)) {
    const Side side = calibration.side;
    calibration.codec.per = granularity_of(calibration, shape);
    has_scales = has_scales || !calibration.layers.empty();
    std::vector<Codec*> codecs{&preset.codecs[side]};
    for (Override& override : preset.overrides) {
      if (std::optional<Codec>& codec = override.codecs[side]) codecs.push_back(&*codec);
    }
    std::erase_if(codecs, [&](const Codec* codec) { return !takes(*codec, declared); });
    if (codecs.empty()) continue;
    for (Codec* codec : codecs) *codec = calibration.codec;
    std::erase_if(preset.calibrations, [&](const SharedCalibration& old) {
      return old->side == side && old->codec == calibration.codec;
    });
    loaded.emplace_back(std::move(calibration));
  }
  if (!has_scales) {
    throw InputError("{}: the checkpoint has no KV scales, such as {}.k_scale", folder.string(),
                     shape.layers.front().module_name);
  }
  if (loaded.empty()) {
    throw InputError(
        "{}: its scales are for {}-bit {}, but {} has no codec that can use them; that needs the "
        "same type, a static scale or none, and no transforms or outliers",
        folder.string(), declared.bits, name_of(declared.code), preset.name);
  }
  std::ranges::move(loaded, std::back_inserter(preset.calibrations));
  resolve(preset, shape).check_fits();
  return preset;
}

}  // namespace kvlens
