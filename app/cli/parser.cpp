#include "app/cli/parser.h"

#include <fmt/core.h>

#include "app/cli/commands.h"
#include "app/cli/option_groups.h"

namespace kvlens::cli {
namespace {

constexpr const char* kExamples = R"(Examples:
  Find the plan that doubles vLLM's capacity with the least harm to your chats, and write its config:
    kvlens-cli advise MODEL --target vllm --capacity 2 --text chats.jsonl -o serve.yaml
  Compare codecs on your text, and open the result in the window:
    kvlens-cli study MODEL --text notes.txt --preset fp8 --preset q4_0 -o mine.kvstudy
  Tune an ignore list:
    kvlens-cli tune MODEL --preset turboquant_4bit_nc --bits 7 --target vllm -o plan.yaml
  Export it:
    kvlens-cli export MODEL --preset plan.yaml --to vllm -o serve.yaml
  Measure it on a million tokens, on a Slurm cluster:
    kvlens-cli evaluate MODEL --preset plan.yaml --text chats --tokens 1M --parts 16 --slurm -o big.kvstudy
MODEL is a folder, a GGUF, a Hub name such as owner/model:Q4_K_M, or a name in Ollama.
A count may end in k, as in --context 32k.
Each command has its own --help.)";

/// Declares the commands, each with the options that fill its part of `Options`.
class Parser {
 public:
  Parser() {
    app_.require_subcommand(1)->set_version_flag("--version", "KV Lens " KVLENS_VERSION);
    app_.fallthrough()->footer(kExamples);
    app_.add_flag("--json", options_.json, "Print the result as JSON");
    add_choice(app_, "--device", kDeviceChoices, options_.device,
               "The device to run on (default auto)");
    declare_advise();
    declare_capture();
    declare_analyze();
    declare_calibrate();
    declare_evaluate();
    declare_sensitivity();
    declare_replies();
    declare_needle();
    declare_merge();
    declare_run_part();
    declare_tune();
    declare_resolve();
    declare_export();
    declare_estimate();
    declare_study();
    declare_report();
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
  CLI::App& command(const char* name, const char* help, void (*action)(const Options&),
                    const char* example) {
    return *app_.add_subcommand(name, help)
                ->footer(fmt::format(
                    "Also --json and --device auto|cpu|cuda. Example:\n  kvlens-cli {} {}", name,
                    example))
                ->callback([this, action] {
                  options_.follow_config();
                  action(options_);
                });
  }

  /// Call it once the command has its other options.
  void allow_splitting(CLI::App& command, JobKind kind, void (*whole)(const Options&)) {
    add_splitting(command, options_);
    command.callback([this, kind, whole] {
      options_.follow_config();
      if (options_.shard || options_.parts) return split(kind, options_);
      if (kind != JobKind::calibrate && !options_.output.empty())
        throw InputError("-o needs --shard or --parts; for a study in one piece, use --parts 1");
      whole(options_);
    });
  }

  void declare_advise() {
    CLI::App& advise = command(
        "advise", "Recommend the plan to serve for a deployment and a goal, and write its config",
        cli::advise,
        "Qwen/Qwen3-8B --target vllm --context 8k --capacity 2 --text chats.jsonl -o serve.yaml");
    add_model_and_text(
        advise, options_,
        "The scored tokens that judge each plan (default: 4096 on a GPU, else 2048)");
    add_score(advise, options_);
    add_presets(advise, options_, false)
        ->description(
            "What runs today: a built-in preset, a preset file or an engine's config (default: an "
            "unquantized cache)");
    add_target(advise, options_.choice,
               "The engine that you serve with (default: that of --preset, else llama.cpp for a "
               "GGUF, else vllm)");
    add_deployment(
        advise, options_.choice,
        "The length of a sequence, which must fit (default: the model's maximum context)");
    advise.get_option("--batch")->description("How many such sequences must fit (default 1)");
    advise
        .add_option("--capacity", options_.capacity,
                    "Room for this many times as many tokens as today")
        ->check(finite_from(0.01));
    advise
        .add_option(
            "--max-kl", options_.max_kl,
            "Keep the mean KL under this. With no other goal, find the most capacity that does")
        ->check(finite_from(0));
    add_engine_options(advise, options_);
    add_dtype(
        advise, options_,
        "The dtype to run the model in (default float32, but float16 for a large model on a GPU)");
    advise.add_option("-o,--output", options_.output,
                      "The engine's config to write, or to update, with the recommended plan");
    advise.add_option("--report", options_.report_file, "An .html report to write");
    advise.add_option("--study", options_.study_file, "A .kvstudy file to write, for the window");
  }

  void declare_replies() {
    CLI::App& replies = command(
        "replies",
        "Generate greedy replies to your prompts with each preset, beside the unquantized model's",
        cli::replies, "Qwen/Qwen3-8B --preset fp8 --preset int4_per_token_head --text chats.jsonl");
    add_model_and_text(replies, options_, nullptr);
    add_presets(replies, options_, true)->required();
    replies
        .add_option("--prompts", options_.prompts,
                    "The most prompts to answer (default: 64 on a GPU, else 16)")
        ->transform(count_from(1, kMostPrompts));
    replies
        .add_option("--max-tokens", options_.reply_tokens,
                    "The most tokens in a reply (default 256)")
        ->transform(count_from(1, kMostReplyTokens));
    replies.add_flag("--details", options_.details,
                     "Print each reply that differs, with its first differing token marked");
    add_target(replies, options_.choice);
    add_deployment(replies, options_.choice);
    add_dtype(replies, options_, "The dtype to run the model in (default float32)");
    allow_splitting(replies, JobKind::replies, cli::replies);
  }

  void declare_capture() {
    CLI::App& capture =
        command("capture", "Run a model and save its keys, values and some queries", cli::capture,
                "openai-community/gpt2 --text notes.txt -o gpt2.safetensors");
    add_model_and_text(
        capture, options_,
        "The maximum number of tokens to use (default: 2048 of a text, or all token ids)");
    add_queries(capture, options_);
    add_dtype(
        capture, options_,
        "The dtype to run the model in, and to save its keys and values in (default float32)");
    capture.add_option("-o,--output", options_.output, "The .safetensors file to write")
        ->required();
  }

  void declare_analyze() {
    CLI::App& analyze =
        command("analyze", "Measure each preset's quantization error by layer and head",
                cli::analyze, "gpt2.safetensors --preset fp8 --preset turboquant_4bit_nc");
    analyze.add_option("CAPTURE", options_.input, "A capture file")->required();
    add_presets(analyze, options_, true);
    CLI::Option* dequantized =
        analyze
            .add_option("--dequantized", options_.dequantized_files,
                        "A .safetensors file of the capture's keys and values as your own "
                        "quantizer decodes them, to measure beside the presets; repeat for several")
            ->allow_extra_args(false);
    analyze
        .add_option("--explain", options_.explained_head,
                    "Say why this query head loses under each preset, and measure the likely cures")
        ->delimiter(':')
        ->expected(2)
        ->type_name("LAYER:HEAD")
        ->check(CLI::NonNegativeNumber)
        ->excludes(dequantized);
    add_target(analyze, options_.choice);
    add_deployment(analyze, options_.choice);
  }

  void declare_calibrate() {
    CLI::App& calibrate =
        command("calibrate",
                "Calibrate a preset's scales on texts, or load them from a checkpoint, and save "
                "them in a preset file",
                cli::calibrate,
                "openai-community/gpt2 --preset fp8_head --text a.txt --text b.txt -o plan.yaml");
    calibrate
        .add_option("MODEL", options_.input, "A folder, a GGUF, a Hub or Ollama name, or a capture")
        ->required();
    add_presets(calibrate, options_, false)->required();
    CLI::Option* files =
        calibrate
            .add_option("--text,--capture", options_.calibration_files,
                        "Chats or texts, a folder of those, or a .safetensors capture; repeat for "
                        "several (default: a model-written sample)")
            ->allow_extra_args(false);
    calibrate
        .add_option("--tokens", options_.tokens,
                    "The maximum number of tokens to use from each text (default 2048)")
        ->transform(count_from(1, kMaxTokens));
    calibrate
        .add_option("--context", options_.choice.sizes.context,
                    "The positions that per-channel scales must cover (default: the model's "
                    "maximum context)")
        ->transform(count_from(1, kMaxTokens));
    add_dtype(calibrate, options_,
              "The dtype to run the model in; use the one that you serve in (default float32)");
    add_choice<Observer>(
        calibrate, "--observer",
        {{"min_max", Observer::min_max},
         {"percentile", Observer::percentile},
         {"mse", Observer::mse}},
        options_.observer,
        "How calibration picks the range of static scales (default: as in the preset)");
    calibrate
        .add_option("--percentile", options_.percentile,
                    "The percentage of values that the range covers")
        ->check(CLI::Range(50.0, 100.0));
    calibrate
        .add_flag("--from-checkpoint", options_.from_checkpoint,
                  "Load the checkpoint's k_scale and v_scale instead of calibrating")
        ->excludes(files, "--observer", "--percentile");
    calibrate.add_option("-o,--output", options_.output, "The preset file to write")->required();
    allow_splitting(calibrate, JobKind::calibrate, cli::calibrate);
    calibrate.get_option("--from-checkpoint")->excludes("--shard", "--parts");
  }

  void declare_evaluate() {
    CLI::App& evaluate =
        command("evaluate", "Measure each preset's KL divergence and perplexity", cli::evaluate,
                "openai-community/gpt2 --preset fp8 --preset q4_0 --max-kl 0.05");
    add_model_and_text(
        evaluate, options_,
        "The maximum number of tokens to read (default: enough to score 2048, or all token ids)");
    add_presets(evaluate, options_, true)->required();
    add_score(evaluate, options_);
    evaluate.add_flag(
        "--details", options_.details,
        "Also print each preset's KL by position and by document, and its worst passages");
    add_target(evaluate, options_.choice);
    add_deployment(
        evaluate, options_.choice,
        "Split the text into windows of this many tokens, each with a new cache (default: "
        "the model's maximum context)");
    add_dtype(evaluate, options_,
              "The dtype to run the model in (default float32; for a large model on a GPU, float16 "
              "unless its rounding is over a tenth of a preset's KL)");
    add_verdict(evaluate, options_);
    allow_splitting(evaluate, JobKind::evaluate, cli::evaluate);
  }

  void declare_sensitivity() {
    CLI::App& sensitivity = command(
        "sensitivity", "Estimate each KV head's share of the KL divergence that a preset causes",
        cli::sensitivity, "openai-community/gpt2 --preset q4_0 --text notes.txt");
    add_model_and_text(
        sensitivity, options_,
        "The maximum number of tokens to read (default: enough to score 2048, or all token ids)");
    add_presets(sensitivity, options_, true)->required();
    add_score(sensitivity, options_);
    add_target(sensitivity, options_.choice);
    add_deployment(sensitivity, options_.choice,
                   "Split the text into windows of this many tokens, each with a new cache "
                   "(default: the model's maximum context, up to 8192)");
    add_dtype(sensitivity, options_, "The dtype to run the model in (default float32)");
    allow_splitting(sensitivity, JobKind::sensitivity, cli::sensitivity);
  }

  void declare_needle() {
    CLI::App& needle = command("needle", "Run a needle-in-a-haystack test with each preset",
                               cli::needle, "openai-community/gpt2 --preset q4_0 --preset kivi2");
    add_model_and_text(needle, options_,
                       "The longest prompt; 1/2, 1/4 and 1/8 of it are tested too (default: 8192 "
                       "on a GPU, else 1024)");
    add_presets(needle, options_, true)->required();
    add_dtype(needle, options_, "The dtype to run the model in (default float32)");
    add_needle_grid(needle, options_);
    add_target(needle, options_.choice);
    add_deployment(needle, options_.choice);
    needle.get_option("--lengths")->excludes("--tokens");
    allow_splitting(needle, JobKind::needle, cli::needle);
  }

  void declare_merge() {
    CLI::App& merge =
        command("merge", "Join the parts of a split command, and give its result; needs no model",
                cli::merge, "1.kvpart 2.kvpart 3.kvpart -o mine.kvstudy");
    merge.add_option("PART", options_.part_files, "The parts, or a folder of them")->required();
    merge.add_flag("--details", options_.details, "As for evaluate and replies");
    add_verdict(merge, options_);
    merge.add_option("-o,--output", options_.output,
                     "A .kvstudy file to write, or for a calibration the preset file");
  }

  void declare_run_part() {
    CLI::App& part =
        command("run-part", "Run one part of a job that --parts has set up, unless it is done",
                cli::run_part, "mine.parts 3");
    part.add_option("FOLDER", options_.input, "The job's folder")->required();
    part.add_option("PART", options_.part_number, "The part's number, from 1")
        ->required()
        ->transform(count_from(1, kMostParts));
  }

  void declare_tune() {
    CLI::App& tune =
        command("tune", "Find the plan with the lowest KL divergence within a budget", cli::tune,
                "openai-community/gpt2 --bits 8 --target vllm -o plan.yaml");
    add_model_and_text(
        tune, options_,
        "The tokens that the search runs on (default 2048); the plan is scored on later tokens");
    add_score(tune, options_);
    add_budget(tune, options_).require_option(1);
    add_target(tune, options_.choice,
               "Search only plans that this engine can serve, and count its memory and its "
               "rounding (default: plugin, which serves KV Lens's own codecs; with --preset, its "
               "engine if that can skip layers; else none, which counts the encoded bytes)");
    add_deployment(
        tune, options_.choice,
        "The sequence length that the budget is for (default: the model's maximum context)");
    add_engine_options(tune, options_);
    add_presets(tune, options_, false)
        ->description("Keep this preset's codecs, and choose only the layers to ignore");
    tune.get_option("--ignore")->description("Comma-separated layers that must stay unquantized");
    tune.get_option("--keep-first")
        ->description(
            "Tokens at the start that stay unquantized (default: chosen by a search of KV Lens's "
            "own codecs, else 0)");
    tune.get_option("--keep-last")->description("The same for the newest tokens");
    add_candidates_and_pins(tune, options_);
    tune.get_option("--candidate")->excludes("--preset");
    add_dtype(
        tune, options_,
        "The dtype to run the model in (default float32, but float16 for a large model on a GPU)");
    tune.add_option("-o,--output", options_.output, "The preset file to write")->required();
  }

  void declare_resolve() {
    CLI::App& resolve =
        command("resolve",
                "Show each layer's codecs and memory under a preset, and any problems in its file",
                cli::resolve, "config.json --preset turboquant_4bit_nc --context 32768");
    add_model(resolve, options_);
    add_presets(resolve, options_, false)->required();
    add_target(resolve, options_.choice);
    add_deployment(resolve, options_.choice);
  }

  void declare_export() {
    CLI::App& exporter =
        command("export", "Write a preset as an engine's config, or as a KV Lens preset file",
                export_preset, "config.json --preset plan.yaml --to vllm -o serve.yaml");
    add_model(exporter, options_);
    add_presets(exporter, options_, false)->required();
    exporter
        .add_option("--to", options_.export_format,
                    "The engine to write for, or kvlens for a preset file")
        ->required()
        ->check(CLI::IsMember(target_names()));
    exporter.add_flag("--nearest", options_.nearest,
                      "If the engine cannot serve the plan, write the nearest one that it can");
    exporter.add_flag("--dry-run", options_.dry_run, "Show what would change, and write nothing");
    add_engine_options(exporter, options_);
    add_deployment(exporter, options_.choice);
    exporter
        .add_option(
            "-o,--output", options_.output,
            "The file or folder to write; extra files, such as scales, go in the same folder")
        ->required();
  }

  void declare_estimate() {
    CLI::App& estimate = command(
        "estimate", "Estimate the memory, capacity and speed of a deployment; needs no weights",
        cli::estimate,
        "config.json --preset none --preset fp8 --gpu h100 --context 32768 --batch 16");
    add_model(estimate, options_);
    add_presets(estimate, options_, true)->required();
    add_target(estimate, options_.choice);
    add_deployment(estimate, options_.choice);
  }

  void declare_study() {
    CLI::App& study = command(
        "study",
        "Measure presets, and save the results in one file that the window can open without the "
        "model",
        cli::study, "openai-community/gpt2 --preset fp8 --preset q4_0 --bits 6 -o gpt2.kvstudy");
    add_model_and_text(
        study, options_,
        "The maximum number of tokens to use (default: 2048 of a text, or all token ids)");
    study.get_option("MODEL")->description("A folder, a GGUF, a Hub or Ollama name, or a capture");
    add_presets(study, options_, true);
    add_score(study, options_);
    add_queries(study, options_);
    add_dtype(
        study, options_,
        "The dtype to run the model in, and to save its keys and values in (default float32)");
    add_budget(study, options_)
        .require_option(0, 1)
        ->description("With one of these, a plan is tuned too");
    add_target(study, options_.choice,
               "The engine to measure, tune and export for; none is the codecs alone (default: "
               "each preset's own)");
    add_deployment(study, options_.choice);
    add_engine_options(study, options_);
    add_candidates_and_pins(study, options_);
    study.add_flag("--needle", options_.with_needles, "Run the needle test too");
    add_needle_grid(study, options_);
    for (const char* name : {"--lengths", "--depths", "--repeats"})
      study.get_option(name)->needs("--needle");
    study.add_flag(
        "--results-only", options_.results_only,
        "Leave out the keys and values. The file is small, but you cannot try new codecs on it");
    study.add_option("-o,--output", options_.output, "The .kvstudy file to write")->required();
  }

  void declare_report() {
    CLI::App& report = command("report", "Write a study as a one-page HTML report", cli::report,
                               "gpt2.kvstudy -o gpt2.html");
    report.add_option("STUDY", options_.input, "A .kvstudy file")->required();
    report
        .add_option("--to", options_.export_format,
                    "The engine whose settings the report shows (default: the study's)")
        ->check(CLI::IsMember(target_names()) & !CLI::IsMember({"kvlens"}));
    add_deployment(report, options_.choice);
    report.add_option("-o,--output", options_.output, "The .html file to write")->required();
  }

  void declare_bench() {
    CLI::App& bench = command("bench", "Time the kernels on synthetic data of a model's shape",
                              cli::bench, "--preset turboquant_4bit_nc");
    bench.add_option("MODEL", options_.input,
                     "A folder, a GGUF, a Hub or Ollama name, a config.json or a capture (default: "
                     "Llama-3-8B's shape)");
    bench.add_flag("--all", options_.all_presets, "Time every built-in preset")
        ->excludes(add_presets(bench, options_, true));
    bench
        .add_option("--tokens", options_.tokens,
                    "Cache length (default: 32768 on a GPU, else 1024)")
        ->transform(count_from(1, int64_t{1} << 18));
    bench
        .add_option(
            "--batch", options_.choice.sizes.batch,
            "The number of sequences to time attention on (default: three runs, with 1 sequence of "
            "--tokens, 32 of a quarter of that length, and 1 of four times that length)")
        ->transform(count_from(1, 1024));
  }

  CLI::App app_{"KV Lens: explore KV-cache quantization", "kvlens-cli"};
  Options options_;
};

}  // namespace

int parse_and_run(int argc, char** argv) { return Parser().run(argc, argv); }

}  // namespace kvlens::cli
