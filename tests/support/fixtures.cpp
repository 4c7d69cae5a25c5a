#include "tests/support/fixtures.h"

#include <cmath>
#include <cstdlib>

#include "core/plan/fit/fitting.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "core/runtime/codec/codec_table.h"

namespace kvlens::test {

Scratch::Scratch() {
  std::string pattern = std::filesystem::temp_directory_path() / "kvlens-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("no temporary folder");
  folder_ = pattern;
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

std::filesystem::path Scratch::write(const std::string& name, std::string_view content) const {
  std::filesystem::create_directories(path(name).parent_path());
  write_file(path(name), content);
  return path(name);
}

std::string input_error(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "no error";
}

Codec codec(std::string_view name) { return find_codec(name).value(); }

Preset preset(const std::string& yaml) {
  return parse_preset("kvlens: 1\n" + yaml, "test.yaml", builtin_presets());
}

ModelShape model_shape(int layers, int dim, int heads, int kv_heads) {
  ModelShape shape{"synthetic", layers, 4096, {}};
  for (int index = 0; index < layers; ++index) {
    shape.layers.push_back({LayerIndex{index},
                            fmt::format("model.layers.{}.self_attn", index),
                            heads,
                            kv_heads,
                            {dim, dim},
                            {static_cast<float>(1 / std::sqrt(dim))}});
  }
  return shape;
}

std::vector<int> to_ints(std::span<const LayerIndex> layers) {
  std::vector<int> numbers;
  for (const LayerIndex layer : layers) numbers.push_back(to_int(layer));
  return numbers;
}

Capture synthetic_capture(int layers, int64_t tokens, int dim) {
  constexpr int64_t kQueries = 8;
  Capture capture{model_shape(layers, dim, 4, 2), {}, tokens, {}, {}};
  uint64_t seed = 0;
  for (int index = 0; index < layers; ++index) {
    CapturedLayer& layer = capture.layers.emplace_back();
    for (const Side side : kSides)
      layer.cache[side] = random_normal(DType::float32, {2, tokens, dim}, ++seed);
    layer.queries = random_normal(DType::float32, {4, kQueries, dim}, ++seed);
    for (int64_t query = 0; query < kQueries; ++query) {
      layer.query_positions.push_back(tokens - kQueries + query);
    }
  }
  return capture;
}

Capture mixed_capture(int64_t tokens) {
  Capture capture = synthetic_capture(3, tokens);
  ModelShape& shape = capture.shape;
  shape.layer_count = 8;
  shape.uncached_layers = 5;
  shape.is_hybrid = true;
  shape.recurrent_layers = {LayerIndex{0}, LayerIndex{2}};
  shape.recurrence = "Mamba-2";
  shape.gguf = "Q4_K_M";
  shape.non_cache = NonCacheMemory{.state_bytes = 3 << 20};
  const auto module = [](int index) { return fmt::format("model.layers.{}.self_attn", index); };
  for (const auto& [slot, index] : {std::pair{0, 1}, {1, 3}, {2, 4}}) {
    shape.layers[CacheSlot{slot}].index = LayerIndex{index};
    shape.layers[CacheSlot{slot}].module_name = module(index);
  }
  shape.layers.front().attention.window = 5;
  shape.layers.front().attention.is_chunked = true;
  shape.layers[CacheSlot{1}].sparse = SparseCache{.indexer_dim = 128, .top_k = 2048};
  shape.layers.back().readers = {{LayerIndex{6}, module(6)}, {LayerIndex{7}, module(7)}};

  CapturedLayer& shared = capture.layers.back();
  shared.queries = random_normal(DType::float32, {4, 3 * shared.queries.extent.tokens, 64}, 99);
  std::vector<int64_t> positions;
  for (const int64_t at : shared.query_positions) positions.insert(positions.end(), 3, at);
  shared.query_positions = std::move(positions);
  return capture;
}

Analyzer cpu_analyzer(Capture capture) {
  return {std::make_shared<Capture>(std::move(capture)), make_cpu_backend()};
}

Analysis analyze(Analyzer& analyzer, const std::string& yaml) {
  return analyzer.analyze(resolve(preset(yaml), analyzer.capture().shape));
}

Tensor vector_of(const std::vector<float>& values) {
  Tensor tensor = host_tensor(DType::float32, {1, 1, std::ssize(values)});
  std::ranges::copy(values, static_cast<float*>(tensor.data));
  return tensor;
}

Rope plain_rope(int dim) {
  std::vector<float> frequencies(dim % 2 == 0 ? dim / 2 : 0);
  for (size_t i = 0; i < frequencies.size(); ++i)
    frequencies[i] = std::pow(1e4F, -2.0F * static_cast<float>(i) / static_cast<float>(dim));
  return {frequencies};
}

FittedCodec fitted_with_rope(const Codec& codec, const Tensor& keys) {
  return fitted_on(codec, keys, Side::key, plain_rope(static_cast<int>(keys.extent.dim)), 100'000);
}

int64_t differing_bytes(const Tensor& a, const Tensor& b) {
  int64_t count = 0;
  for (size_t i = 0; i < a.bytes(); ++i)
    count += static_cast<int64_t>(a.vector(0, 0)[i] != b.vector(0, 0)[i]);
  return count;
}

void transform(const TensorView& tensor,
               const std::function<float(float, int64_t, int64_t, int64_t)>& change) {
  for (int64_t head = 0; head < tensor.extent.heads; ++head) {
    for (int64_t token = 0; token < tensor.extent.tokens; ++token) {
      for (int64_t c = 0; c < tensor.extent.dim; ++c) {
        tensor.set(head, token, c, change(tensor.at(head, token, c), head, token, c));
      }
    }
  }
}

SquaredError squared_error(const TensorView& exact, const TensorView& decoded, int64_t head,
                           TokenRange quantized) {
  SquaredError sums;
  for (int64_t token = 0; token < exact.extent.tokens; ++token) {
    for (int64_t c = 0; c < exact.extent.dim; ++c) {
      const double value = exact.at(head, token, c);
      const double error = quantized.contains(token) ? decoded.at(head, token, c) - value : 0;
      sums += {error * error, value * value};
    }
  }
  return sums;
}

}  // namespace kvlens::test
