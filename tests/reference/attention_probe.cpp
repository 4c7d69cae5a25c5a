// Runs attention and its backward pass alone, once on each of the CPU's instruction sets.
//
//   kvlens-attention-probe FOLDER...    writes each FOLDER/results, as raw float32
//
// A folder's case.json has the `scale`, `window`, `cap` and `is_chunked`. Its case.safetensors has
// the last `queries` of a sequence, its `keys` and `values`, the output's `gradient`, and perhaps
// `sinks`. Each run's results are the output, and the gradients of the first three.

#include <ATen/ops/cat.h>
#include <hwy/targets.h>
#include <torch/csrc/autograd/autograd.h>

#include <cstdio>

#include "core/base/json.h"
#include "core/model/torch/attention.h"
#include "core/model/torch/linear.h"
#include "tests/support/files.h"

namespace kvlens {
namespace {

void run_case(const std::filesystem::path& folder) {
  const Json settings = Json::read(folder / "case.json");
  const Tensors stored = read_safetensors(folder / "case.safetensors").tensors;
  const auto tensor = [&](const char* name) {
    return stored.contains(name) ? mapped_tensor(stored.at(name)) : at::Tensor();
  };
  const at::Tensor queries = tensor("queries").requires_grad_();
  const at::Tensor keys = tensor("keys").requires_grad_();
  const at::Tensor values = tensor("values").requires_grad_();
  LayerShape shape;
  shape.heads = static_cast<int>(queries.size(1));
  shape.kv_heads = static_cast<int>(keys.size(1));
  shape.dim = {static_cast<int>(keys.size(3)), static_cast<int>(values.size(3))};
  shape.attention = {
      static_cast<float>(settings["scale"].real()), settings["window"].integer(0, 1 << 20),
      static_cast<float>(settings["cap"].real()), settings["is_chunked"].flag(false)};
  std::vector<at::Tensor> results;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    const at::Tensor output =
        attend({queries, keys.size(2) - queries.size(2), tensor("sinks")}, {keys, values}, shape);
    results.push_back(output.detach().flatten());
    for (const at::Tensor& gradient :
         torch::autograd::grad({output}, {queries, keys, values}, {tensor("gradient")}))
      results.push_back(gradient.flatten());
  }
  hwy::SetSupportedTargetsForTest(0);
  const std::vector<float> all = to_vector<float>(at::cat(results));
  test::write_file(folder / "results",
                   {reinterpret_cast<const char*>(all.data()), all.size() * sizeof(float)});
}

}  // namespace
}  // namespace kvlens

int main(int argc, char** argv) try {
  for (int i = 1; i < argc; ++i) kvlens::run_case(argv[i]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
