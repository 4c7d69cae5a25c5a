// Shows the Python tests what the command line has no reason to print.
//
//   kvlens-probe tokenize TOKENIZER.json TEXTS.json   the ids of each text, a JSON list a line
//   kvlens-probe tokenize MODEL TEXTS.json            the same; the seconds taken go to stderr
//   kvlens-probe chat MODEL                           its chat templates and special tokens
//   kvlens-probe models                               those that the Load dialog lists
//   kvlens-probe encode CAPTURE PRESET DEVICE OUT     layer 0's bytes and what they decode to

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <chrono>

#include "core/base/safetensors.h"
#include "core/deploy/import/import.h"
#include "core/measure/errors/analyzer.h"
#include "core/model/capture/capture_file.h"
#include "core/model/tokenizer/tokenizer.h"
#include "core/model/weights/local_models.h"
#include "core/model/weights/model_source.h"
#include "gpu/cuda_backend.h"
#include "tests/support/files.h"

namespace kvlens {
namespace {

void tokenize(const std::vector<std::string>& arguments) {
  auto last = std::chrono::steady_clock::now();
  const auto lap = [&] {
    const auto now = std::chrono::steady_clock::now();
    return std::chrono::duration<double>(now - std::exchange(last, now)).count();
  };
  const std::string& source = arguments.at(2);
  const Tokenizer tokenizer = source.ends_with(".json") ? Tokenizer(Json::read(source))
                                                        : ModelSource(source, {}).tokenizer();
  const double loading = lap();
  for (const Json& text : Json::read(arguments.at(3)).items()) {
    fmt::print("[{}]\n", fmt::join(tokenizer.encode(text.text()), ","));
  }
  fmt::print(stderr, "{} {}\n", loading, lap());
}

void chat(const std::vector<std::string>& arguments) {
  const auto [sources, special_tokens, stop_ids] = ModelSource(arguments.at(2), {}).chat_template();
  fmt::print("{}\n",
             nlohmann::json{{"sources", sources}, {"special_tokens", special_tokens}}.dump());
}

void models(const std::vector<std::string>& /*arguments*/) {
  nlohmann::json all = nlohmann::json::array();
  for (const auto& [name, model, store, quantization, bytes] : local_models())
    all.push_back({name, model, name_of(store), quantization, bytes});
  fmt::print("{}\n", all.dump());
}

void encode(const std::vector<std::string>& arguments) {
  const std::shared_ptr<Backend> backend =
      make_backend(arguments.at(4) == "cuda" ? Device::cuda : Device::cpu);
  Analyzer analyzer(std::make_shared<Capture>(read_capture(arguments.at(2))), backend);
  const Plan plan = resolve(load_preset(arguments.at(3)).preset, analyzer.capture().shape);
  Safetensors results;
  for (const Side side : kSides) {
    const Tensor input = analyzer.resident(CacheSlot{0}).cache[side];
    const FittedCodec codec = analyzer.fitted(CacheSlot{0}, plan.layers[CacheSlot{0}], side);
    results.tensors[fmt::format("{}.packed", name_of(side))] =
        stored_tensor(backend->to_host(backend->encoded(codec, input)));
    results.tensors[fmt::format("{}.decoded", name_of(side))] =
        stored_tensor(backend->to_host(backend->round_trip(codec, input)));
  }
  write_safetensors(test::any_output(arguments.at(5)), results);
}

}  // namespace
}  // namespace kvlens

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> arguments(argv, argv + argc);
    using namespace kvlens;
    const std::map<std::string, void (*)(const std::vector<std::string>&)> commands{
        {"tokenize", tokenize}, {"chat", chat}, {"models", models}, {"encode", encode}};
    commands.at(arguments.at(1))(arguments);
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 2;
  }
}
