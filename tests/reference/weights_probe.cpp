// Loads single matrices as the forward pass does. Each FOLDER is a checkpoint, with a matrices.json
// that gives {name: {outputs, inputs, stacked, inputs_first}}.
//
//   kvlens-weights-probe expand DEVICE DTYPE FOLDER...   writes FOLDER/NAME.bin: the weights in
//                                                        float32, once for each way to reach them
//   kvlens-weights-probe time DEVICE DTYPE FOLDER...     prints how fast each is expanded

#include <ATen/ops/arange.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/stack.h>
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "core/model/torch/linear.h"
#include "core/model/weights/checkpoint_config.h"
#include "core/model/weights/tensor_pool.h"
#include "tests/support/files.h"

namespace kvlens {
namespace {

/// [ways, outputs, inputs]
at::Tensor each_way(const LinearWeights& stored, at::TensorOptions options) {
  const Linear usual(stored, options);
  const Linear in_runs(stored, options, /*run_bytes=*/4096);
  const at::Tensor identity = at::eye(stored.inputs, options);
  const at::Tensor backwards = at::arange(stored.outputs, at::kLong).flip(0);
  return at::stack({usual.matrix(), usual(identity).t(), in_runs(identity).t(),
                    in_runs.wide(identity.unsqueeze(0))[0].t().to(options),
                    stacked_matrices(std::array{&usual, &in_runs})[0],
                    stacked_matrices(std::vector(35, &in_runs))[34],
                    embedded_rows(stored, backwards, options).flip(0)});
}

template <typename Work>
double median_seconds(const Work& work, int repeats) {
  std::array<double, 5> seconds{};
  for (double& one : seconds) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 1; i < repeats; ++i) work();
    work()[0][0].item();  // waits for the device
    one = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / repeats;
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

/// Speeds count the bytes that are read and those that are written.
void print_speed(const std::string& name, const LinearWeights& stored, at::TensorOptions options) {
  const auto start = std::chrono::steady_clock::now();
  const Linear linear(stored, options, kMostExpandedBytes);
  const std::chrono::duration<double> loading = std::chrono::steady_clock::now() - start;
  const at::Tensor dense = linear.matrix();
  const int repeats = dense.is_cuda() ? 20 : 1;
  const double expanding = median_seconds([&] { return linear.matrix(); }, repeats);
  const double copying = median_seconds([&] { return dense.clone(); }, repeats);
  const size_t packed = stored.weight.size + (stored.scales ? stored.scales->values.size : 0);
  fmt::print("{:<22} load {:4.0f} ms, expand {:7.3f} ms, {:6.1f} GB/s; a copy has {:6.1f} GB/s\n",
             name, 1e3 * loading.count(), 1e3 * expanding,
             static_cast<double>(packed + dense.nbytes()) / expanding / 1e9,
             2 * static_cast<double>(dense.nbytes()) / copying / 1e9);
}

void probe_folder(const std::filesystem::path& folder, bool times, at::TensorOptions options) {
  const TextConfig config(read_checkpoint_config(folder / "config.json"));
  TensorPool pool(folder, read_weight_quantization(config));
  for (const auto& [name, sizes] : Json::read(folder / "matrices.json").members()) {
    const int64_t stacked = sizes["stacked"].integer(0, kMaxWidth, 0);
    const LinearWeights stored = pool.projection(
        name, {},
        {sizes["inputs"].integer(1, kMaxWidth), sizes["outputs"].integer(1, kMaxWidth), false,
         sizes["inputs_first"].flag(false), stacked});
    if (times) {
      print_speed(name, stored, options);
      continue;
    }
    std::vector<at::Tensor> entries;
    for (int64_t i = 0; i < std::max<int64_t>(stacked, 1); ++i)
      entries.push_back(each_way(stacked > 0 ? entry_of(stored, i) : stored, options));
    const std::vector<float> values = to_vector<float>(at::stack(entries, 1));
    test::write_file(folder / (name + ".bin"),
                     {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
  }
}

}  // namespace
}  // namespace kvlens

int main(int argc, char** argv) try {
  using namespace kvlens;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const DType dtype = arguments.at(2) == "float32"   ? DType::float32
                      : arguments.at(2) == "float16" ? DType::float16
                                                     : DType::bfloat16;
  const auto options = options_for(dtype, arguments.at(1) == "cuda" ? Device::cuda : Device::cpu);
  for (size_t i = 3; i < arguments.size(); ++i)
    with_torch([&] { probe_folder(arguments[i], arguments[0] == "time", options); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
