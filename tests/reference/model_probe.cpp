// Runs a model as the commands do, for what no command prints.
//
//   kvlens-model-probe check MODEL IDS.json DEVICE CAPTURE LOGITS    in float32; the logits are raw
//   kvlens-model-probe time MODEL IDS.json DEVICE    prints the seconds of each bfloat16 capture
//   kvlens-model-probe generate MODEL IDS.json DEVICE    the same for each token that it generates

#include <chrono>

#include "app/compute.h"
#include "core/model/capture/capture_file.h"
#include "core/model/forward/language_model.h"
#include "gpu/cuda_backend.h"
#include "tests/support/files.h"

namespace kvlens {
namespace {

template <typename Work>
double seconds_of(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double seconds_per_token(LanguageModel& model, const std::vector<int64_t>& prompt) {
  constexpr int64_t kTokens = 32;
  const auto seconds_for = [&](int64_t count) {
    return seconds_of([&] {
      const FittedPlan unquantized(model.shape().layers.size());
      model.generate(std::array{Generation{&prompt, &unquantized}}, {count}, {});
    });
  };
  const double all = seconds_for(1 + kTokens);
  return (all - seconds_for(1)) / kTokens;
}

}  // namespace
}  // namespace kvlens

int main(int argc, char** argv) try {
  using namespace kvlens;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const bool times = arguments.at(0) != "check";
  const PreparedRun run = prepare_run({.model = arguments.at(1),
                                       .token_ids_file = arguments.at(2),
                                       .dtype = times ? DType::bfloat16 : DType::float32},
                                      ModelOutput::logits);
  const std::unique_ptr<LanguageModel> model = make_language_model(
      run.model, make_backend(arguments.at(3) == "cuda" ? Device::cuda : Device::cpu));
  const std::array document{DocumentToCapture{run.corpus.ids, run.query_positions}};
  if (!times) {
    write_capture(test::any_output(arguments.at(4)), model->capture(document, {}).front(),
                  model->backend());
    const std::vector<float> logits =
        model->forward_pass(Window::of_text(run.corpus.ids))->logits();
    test::write_file(arguments.at(5),
                     {reinterpret_cast<const char*>(logits.data()), logits.size() * sizeof(float)});
    return 0;
  }
  for (int round = 0; round < 12; ++round) {
    // A capture ends by reading the last cache's extremes, and so waits for the device.
    fmt::print("{}\n", arguments.at(0) == "generate"
                           ? seconds_per_token(*model, run.corpus.ids)
                           : seconds_of([&] { model->capture(document, {}); }));
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
