// Runs a model as the commands do, for what no command prints.
//
//   kvlens-model-probe check MODEL IDS.json DEVICE CAPTURE LOGITS    in float32; the logits are raw
//   kvlens-model-probe time MODEL IDS.json DEVICE    prints the seconds of each bfloat16 capture

#include <chrono>

#include "app/compute.h"
#include "core/model/capture/capture_file.h"
#include "core/model/forward/language_model.h"
#include "tests/support/files.h"

int main(int argc, char** argv) try {
  using namespace kvlens;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const bool times = arguments.at(0) == "time";
  const PreparedRun run = prepare_run({.model = arguments.at(1),
                                       .token_ids_file = arguments.at(2),
                                       .dtype = times ? DType::bfloat16 : DType::float32},
                                      Reach::logits);
  const std::unique_ptr<LanguageModel> model = make_language_model(
      run.model, make_backend(arguments.at(3) == "cuda" ? Device::cuda : Device::cpu));
  if (!times) {
    write_capture(test::any_output(arguments.at(4)), model->capture(run.passage.ids, {}),
                  model->backend());
    const std::vector<float> logits = model->read(run.passage.ids)->logits();
    test::write_file(arguments.at(5),
                     {reinterpret_cast<const char*>(logits.data()), logits.size() * sizeof(float)});
    return 0;
  }
  for (int round = 0; round < 12; ++round) {
    const auto start = std::chrono::steady_clock::now();
    model->capture(run.passage.ids, {});  // which ends by reading the last layer's extremes
    fmt::print("{}\n",
               std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
