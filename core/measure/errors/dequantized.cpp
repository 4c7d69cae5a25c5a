#include "core/measure/errors/dequantized.h"

#include <charconv>

#include "core/base/error.h"
#include "core/base/parallel.h"
#include "core/base/text.h"
#include "core/measure/errors/layer_attention.h"
#include "core/model/capture/capture_file.h"

namespace kvlens {
namespace {

double stated_bits(const Safetensors& content, const std::string& origin) {
  constexpr double kMostBits = 32;
  const auto stated = content.metadata.find("bits_per_value");
  const std::string_view digits =
      stated == content.metadata.end() ? std::string_view() : trimmed(stated->second);
  double bits = 0;
  const char* end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), digits.data() + digits.size(), bits).ptr == end && bits > 0 &&
      bits <= kMostBits)
    return bits;
  throw InputError(
      "{}: its metadata must give 'bits_per_value', as a number above 0 and up to {} that counts "
      "the scales too",
      origin, kMostBits);
}

std::vector<double> nmse_by_head(const TensorView& exact, const TensorView& decoded) {
  std::vector<double> all(exact.extent.heads);
  parallel_for(exact.extent.heads, [&](int64_t head) {
    SquaredError sums;
    for (int64_t token = 0; token < exact.extent.tokens; ++token) {
      for (int64_t c = 0; c < exact.extent.dim; ++c) {
        const double value = exact.at(head, token, c);
        const double error = decoded.at(head, token, c) - value;
        sums += {error * error, value * value};
      }
    }
    all[head] = sums.nmse();
  });
  return all;
}

/// The file's tensor for each side of each cache, where it has one.
BySlot<BySide<Tensor>> tensors_for(const Capture& capture, Safetensors content,
                                   const std::string& origin) {
  BySlot<BySide<Tensor>> tensors(capture.layers.size());
  bool has_any = false;
  for (const CacheSlot slot : tensors.indices()) {
    for (const Side side : kSides) {
      const auto stored = content.tensors.extract(
          fmt::format("layers.{}.{}", capture.shape.index_of(slot), name_of(side)));
      if (stored.empty()) continue;
      const Extent own = capture.layers[slot].cache[side].extent;
      if (const std::vector wanted{own.heads, own.tokens, own.dim};
          stored.mapped().shape != wanted) {
        stored.mapped().fail(fmt::format("its shape is {}, but the capture's is {}",
                                         shape_text(stored.mapped().shape), shape_text(wanted)));
      }
      tensors[slot][side] = head_tensor(stored.mapped());
      has_any = true;
    }
  }
  for (const auto& [name, other] : content.tensors) {
    if (name.ends_with(".key") || name.ends_with(".value"))
      other.fail("the capture has no tensor of this name");
  }
  if (!has_any)
    throw InputError("{}: it has no tensor named layers.N.key or layers.N.value", origin);
  return tensors;
}

}  // namespace

Analysis analyze_dequantized(Analyzer& analyzer, const std::filesystem::path& file,
                             const Progress& progress) {
  const Capture& capture = analyzer.capture();
  Backend& backend = analyzer.backend();
  const Safetensors content = read_safetensors(file);
  const double bits = stated_bits(content, file);
  const BySlot<BySide<Tensor>> tensors = tensors_for(capture, content, file);
  Analysis analysis{resolve({}, capture.shape), capture.tokens, {}, backend.device_name()};
  analysis.plan.name = file.stem();
  for (const CacheSlot slot : tensors.indices()) {
    progress.step("Measuring the error", to_int(slot), std::ssize(tensors));
    const CapturedLayer captured = analyzer.resident(slot);
    LayerPlan& layer = analysis.plan.layers[slot];
    LayerErrors errors;
    if (captured.queries) {
      BySide<Tensor> decoded;
      for (const Side side : kSides)
        decoded[side] =
            tensors[slot][side] ? backend.to_device(tensors[slot][side]) : captured.cache[side];
      errors = errors_by_head(
          backend.attention_error(attention_problem(captured, layer.shape, decoded, {})), captured,
          layer.shape, 0);
    }
    for (const Side side : kSides) {
      errors[nmse_of(side)].resize(layer.shape.kv_heads);
      if (!tensors[slot][side]) continue;
      layer.stated_bits[side] = bits;
      errors[nmse_of(side)] =
          nmse_by_head(backend.to_host(capture.layers[slot].cache[side]), tensors[slot][side]);
      errors.quantized_tokens = captured.tokens();
    }
    analysis.if_quantized.push_back(std::move(errors));
  }
  return analysis;
}

}  // namespace kvlens
