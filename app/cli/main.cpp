#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "core/base/error.h"

namespace kvlens::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadInput = 2;

/// Declares the commands, each with the options that fill its part of `Options`.
class Parser {
 public:
  Parser() {
    app_.require_subcommand(1)->set_version_flag("--version", "KV Lens " KVLENS_VERSION);
    app_.fallthrough();
    app_.add_flag("--json", options_.json, "Print the result as JSON");
    add_choice(app_, "--device", kDeviceChoices, options_.device,
               "Where the work runs (default auto)");
    declare_capture();
    declare_analyze();
    declare_calibrate();
    declare_resolve();
    declare_export();
    declare_bench();
  }

  int run(int argc, char** argv) {
    try {
      // CLI11 reads "--ignore=" as a flag that still awaits its value.
      std::vector<std::string> reversed;
      for (int i = argc - 1; i > 0; --i) {
        const bool clears = std::string_view(argv[i]) == "--ignore=";
        if (clears) reversed.emplace_back();
        reversed.emplace_back(clears ? "--ignore" : argv[i]);
      }
      app_.parse(reversed);
      return 0;
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kBadInput;
    }
  }

 private:
  template <typename Value, typename Target>
  static void add_choice(CLI::App& command, const char* flag,
                         const std::map<std::string, Value>& choices, Target& target,
                         const char* help) {
    command
        .add_option_function<std::string>(
            flag, [&target, choices](const std::string& name) { target = choices.at(name); }, help)
        ->check(CLI::IsMember(choices));
  }

  CLI::App& command(const char* name, const char* help, void (*action)(const Options&),
                    const char* example) {
    return *app_.add_subcommand(name, help)
                ->footer(fmt::format(
                    "Also --json and --device auto|cpu|cuda. Example:\n  kvlens-cli {} {}", name,
                    example))
                ->callback([this, action] { action(options_); });
  }

  CLI::Option* add_presets(CLI::App& command, bool several) {
    CLI::Option* presets = command.add_option(
        "--preset", options_.preset_names,
        several ? "A built-in name, or a file of ours or of an engine; repeat for several"
                : "A built-in name, or a file of ours or of an engine");
    command.add_option_function<std::string>(
        "--ignore", [this](const std::string& list) { options_.ignore = list; },
        "Layers to leave unquantized, with commas; replaces the preset's list, and '' clears it");
    command
        .add_option("--keep-first", options_.keep_first, "Leave this many first tokens unquantized")
        ->check(CLI::Range(int64_t{0}, kMaxTokens));
    command
        .add_option("--keep-last", options_.keep_last, "Leave this many last tokens unquantized")
        ->check(CLI::Range(int64_t{0}, kMaxTokens));
    return several ? presets->allow_extra_args(false)
                   : presets->expected(1)->allow_extra_args(false);
  }

  void add_model(CLI::App& command) {
    command.add_option("MODEL", options_.input, "A folder, a Hub name, a config.json or a capture")
        ->required();
  }

  void add_dtype(CLI::App& command, const char* help) {
    add_choice<DType>(
        command, "--dtype",
        {{"float32", DType::float32}, {"bfloat16", DType::bfloat16}, {"float16", DType::float16}},
        options_.dtype, help);
  }

  void declare_capture() {
    CLI::App& capture =
        command("capture", "Run a model and save its keys, values and some queries", cli::capture,
                "openai-community/gpt2 --text notes.txt -o gpt2.safetensors");
    capture.add_option("MODEL", options_.input, "A folder or a Hub name")->required();
    CLI::Option* text = capture.add_option("--text", options_.text_file,
                                           "A UTF-8 file (default: a model-written sample)");
    capture.add_option("--token-ids", options_.token_ids_file, "A file with a JSON array of ids")
        ->excludes(text);
    capture
        .add_option("--tokens", options_.tokens,
                    "Use at most this many (default: 2048 of a text, all ids)")
        ->check(CLI::Range(int64_t{1}, kMaxTokens));
    capture
        .add_option("--queries", options_.queries,
                    "Queries to keep for attention metrics (default 64)")
        ->check(CLI::Range(int64_t{0}, kMaxTokens));
    add_dtype(capture, "The model's arithmetic and the saved type (default float32)");
    capture.add_option("-o,--output", options_.output, "The .safetensors file to write")
        ->required();
  }

  void declare_analyze() {
    CLI::App& analyze = command("analyze", "Measure each head's error under presets", cli::analyze,
                                "gpt2.safetensors --preset fp8 --preset turboquant_4bit_nc");
    analyze.add_option("CAPTURE", options_.input, "A capture file")->required();
    add_presets(analyze, true)->required();
  }

  void declare_calibrate() {
    CLI::App& calibrate =
        command("calibrate",
                "Fit a preset's scales on texts, or load a checkpoint's, and save them with it",
                cli::calibrate,
                "openai-community/gpt2 --preset fp8_head --text a.txt --text b.txt -o plan.yaml");
    calibrate.add_option("MODEL", options_.input, "A folder, a Hub name or a capture")->required();
    add_presets(calibrate, false)->required();
    CLI::Option* files = calibrate
                             .add_option("--text,--capture", options_.calibration_files,
                                         "A UTF-8 file or a .safetensors capture; repeat for "
                                         "several (default: a model-written sample)")
                             ->allow_extra_args(false);
    calibrate
        .add_option("--tokens", options_.tokens,
                    "Use at most this many of each text (default 2048)")
        ->check(CLI::Range(int64_t{1}, kMaxTokens));
    add_dtype(calibrate, "The model's arithmetic, as it will be served (default float32)");
    add_choice<Observer>(calibrate, "--observer",
                         {{"min_max", Observer::min_max},
                          {"percentile", Observer::percentile},
                          {"mse", Observer::mse}},
                         options_.observer,
                         "How static scales pick their range (default: as in the preset)");
    calibrate
        .add_option("--percentile", options_.percentile,
                    "The percentage of values that the range covers")
        ->check(CLI::Range(50.0, 100.0));
    calibrate
        .add_flag("--from-checkpoint", options_.from_checkpoint,
                  "Load the model's own k_scale and v_scale instead")
        ->excludes(files, "--observer", "--percentile");
    calibrate.add_option("-o,--output", options_.output, "The preset file to write")->required();
  }

  void declare_resolve() {
    CLI::App& resolve = command(
        "resolve",
        "Show what a preset does to each layer, its memory, and what is wrong with its file",
        cli::resolve, "config.json --preset turboquant_4bit_nc --context 32768");
    add_model(resolve);
    add_presets(resolve, false)->required();
    resolve
        .add_option("--context", options_.context,
                    "The sequence length (default: the model's limit)")
        ->check(CLI::Range(int64_t{1}, kMaxTokens));
  }

  void declare_export() {
    CLI::App& exporter =
        command("export", "Write a preset for KV Lens or for an engine", export_preset,
                "config.json --preset plan.yaml --to vllm -o serve.yaml");
    add_model(exporter);
    add_presets(exporter, false)->required();
    std::vector<std::string> targets{"kvlens"};
    for (const Engine* engine : engines()) targets.emplace_back(engine->name);
    exporter.add_option("--to", options_.target, "The format")
        ->required()
        ->check(CLI::IsMember(targets));
    exporter.add_flag("--nearest", options_.nearest,
                      "If the engine cannot serve the plan, write the nearest one that it can");
    add_choice<ScaleConvention>(exporter, "--convention",
                                {{"activation_scale", ScaleConvention::activation_scale},
                                 {"activation_quanter", ScaleConvention::activation_quanter}},
                                options_.engine.convention,
                                "How FastDeploy's scales are named (default activation_scale)");
    exporter
        .add_option("--tensor-parallel", options_.engine.tensor_parallel,
                    "Ranks, for scales that are listed by rank (default 1)")
        ->check(CLI::Range(1, kMaxRanks));
    exporter.add_flag("--vllm-fork", options_.engine.vllm_fork,
                      "Allow turboquant_k8v4_spec_nc, which only a fork of vLLM serves");
    exporter
        .add_option("-o,--output", options_.output,
                    "The file to write, or a folder; any others go beside it")
        ->required();
  }

  void declare_bench() {
    CLI::App& bench = command("bench", "Time the kernels on synthetic data of Llama-3-8B's shape",
                              cli::bench, "--preset turboquant_4bit_nc");
    add_presets(bench, true);
    bench
        .add_option("--tokens", options_.tokens,
                    "Cache length (default: 32768 on a GPU, else 2048)")
        ->check(CLI::Range(int64_t{1}, int64_t{1} << 18));
  }

  CLI::App app_{"KV Lens: explore KV-cache quantization", "kvlens-cli"};
  Options options_;
};

int fail(const std::exception& error, int status) {
  clear_progress();
  fmt::print(stderr, "error: {}\n", error.what());
  return status;
}

}  // namespace
}  // namespace kvlens::cli

int main(int argc, char** argv) {
  namespace cli = kvlens::cli;
  try {
    return cli::Parser().run(argc, argv);
  } catch (const kvlens::InputError& error) {
    return cli::fail(error, cli::kBadInput);
  } catch (const std::exception& error) {
    return cli::fail(error, cli::kFailure);
  }
}
