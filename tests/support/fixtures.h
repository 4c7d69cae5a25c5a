#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "core/base/error.h"
#include "core/measure/errors/analyzer.h"
#include "tests/support/files.h"

namespace kvlens::test {

/// A fresh folder that goes when the object does.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  std::filesystem::path path(const std::string& name = "") const { return folder_ / name; }
  std::filesystem::path write(const std::string& name, std::string_view content) const;

 private:
  std::filesystem::path folder_;
};

/// The message of the `InputError` that `action` throws, or "no error".
std::string input_error(const std::function<void()>& action);

template <typename... Parts>
auto mentions(const Parts&... parts) {
  return testing::AllOf(testing::HasSubstr(parts)...);
}

Codec codec(std::string_view name);
/// Parses the lines of a preset that follow `kvlens: 1`.
Preset preset(const std::string& yaml);

/// Llama's names, with 8 KV heads of size 128 unless told otherwise.
ModelShape model_shape(int layers, int dim = 128, int heads = 32, int kv_heads = 8);

/// For matchers, which print plain numbers well.
std::vector<int> to_ints(std::span<const LayerIndex> layers);

/// Seeded Gaussian float32 tensors: 4 query heads on 2 KV heads, and queries at the last 8 tokens.
Capture synthetic_capture(int layers, int64_t tokens, int dim = 64);
/// The same for a model with every kind of layer: 0 and 2 are recurrent, 1 is chunked, 3 is sparse,
/// 5 has only an MLP, and 6 and 7 read the cache of 4.
Capture mixed_capture(int64_t tokens);
Analyzer cpu_analyzer(Capture capture);
Analysis analyze(Analyzer& analyzer, const std::string& yaml);

Tensor vector_of(const std::vector<float>& values);
/// With a base of 10,000; none for an odd size.
Rope plain_rope(int dim);
/// `codec` fitted on these host keys, taken to lie far into a text under RoPE.
FittedCodec fitted_with_rope(const Codec& codec, const Tensor& keys);
int64_t differing_bytes(const Tensor& a, const Tensor& b);

/// Sets each element of a host tensor from its old value and its place.
void transform(
    const TensorView& tensor,
    const std::function<float(float, int64_t head, int64_t token, int64_t channel)>& change);
/// Straight from the definition, in double.
SquaredError squared_error(const TensorView& exact, const TensorView& decoded, int64_t head,
                           TokenRange quantized);

}  // namespace kvlens::test
