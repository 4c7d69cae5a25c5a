// Runs recurrent mixers alone.
//
//   kvlens-mixer-probe check DEVICE FOLDER...    writes each FOLDER/outputs, as raw float32
//   kvlens-mixer-probe time DEVICE FOLDER...     prints a line of seconds for each
//
// A folder has config.json, model.safetensors with the tensors `mixer.*`, and case.json. That gives
// the `dtype`, the `batch`, and the tokens of each of the `calls`, which continue one another.
// `check` takes their inputs from the tensor `inputs`; `time` draws them.

#include <ATen/ops/cat.h>
#include <ATen/ops/randn.h>
#include <fmt/format.h>

#include <chrono>
#include <cstdio>
#include <numeric>

#include "core/model/torch/recurrence.h"
#include "tests/support/files.h"

namespace kvlens {
namespace {

DType dtype_named(const Json& name) {
  for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
    if (name.text() == name_of(dtype)) return dtype;
  }
  name.fail("no such type");
}

void run_case(bool times, Device device, const std::filesystem::path& folder) {
  const Json settings = Json::read(folder / "case.json");
  const at::TensorOptions options = options_for(dtype_named(settings["dtype"]), device);
  const TextConfig text(Json::read(folder / "config.json"));
  const RecurrenceConfig config = read_recurrence_config(text);
  TensorPool pool(folder, read_weight_quantization(text));
  const Recurrence mixer(config, take_recurrent_weights(pool, "mixer.", config), options);

  std::vector<int64_t> calls;
  for (const Json& tokens : settings["calls"].items()) calls.push_back(tokens.integer(1, 1 << 20));
  const std::vector<int64_t> shape{settings["batch"].integer(1, 1 << 20),
                                   std::reduce(calls.begin(), calls.end()), config.hidden};
  std::vector<at::Tensor> inputs =
      (times ? at::randn(shape, options) : loaded_tensor(pool.floats("inputs", shape), options))
          .split_with_sizes(calls, 1);
  for (at::Tensor& input : inputs) input = input.contiguous();
  const auto run_calls = [&] {
    RecurrentState state;
    std::vector<at::Tensor> outputs;
    outputs.reserve(inputs.size());
    for (const at::Tensor& input : inputs) outputs.push_back(mixer(input, state));
    return outputs;
  };
  if (!times) {
    const std::vector<float> all = to_vector<float>(at::cat(run_calls(), 1));
    test::write_file(folder / "outputs",
                     {reinterpret_cast<const char*>(all.data()), all.size() * sizeof(float)});
    return;
  }
  for (int64_t round = 0; round < settings["rounds"].integer(1, 1000); ++round) {
    const auto start = std::chrono::steady_clock::now();
    run_calls().back()[0][0][0].item();  // waits for the device
    fmt::print("{} ",
               std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  fmt::print("\n");
}

}  // namespace
}  // namespace kvlens

int main(int argc, char** argv) try {
  using namespace kvlens;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const Device device = arguments.at(1) == "cuda" ? Device::cuda : Device::cpu;
  for (size_t i = 2; i < arguments.size(); ++i)
    with_torch([&] { run_case(arguments[0] == "time", device, arguments[i]); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
