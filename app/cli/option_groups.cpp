#include "app/cli/option_groups.h"

#include "core/base/text.h"
#include "core/workbench/parts/job.h"

namespace kvlens::cli {

CLI::Option* add_presets(CLI::App& command, Options& options, bool several) {
  CLI::Option* presets = command.add_option(
      "--preset", options.preset_names,
      several ? "A built-in preset, a preset file or an engine's config; repeat for several"
              : "A built-in preset, a preset file or an engine's config");
  command.add_option("--server", options.engine.server,
                     "The server to read or edit, in a file that has several");
  command.add_option_function<std::string>(
      "--ignore",
      [&options](const std::string& list) {
        try {
          options.overrides.ignore = parse_layer_list(list);
        } catch (const InputError& error) {
          throw InputError("--ignore: {}", error.what());
        }
      },
      "Comma-separated layers to leave unquantized; replaces the preset's list ('' clears it)");
  command
      .add_option("--keep-first", options.overrides.keep_first,
                  "Leave the first N tokens unquantized")
      ->transform(count_from(0, kMaxTokens));
  command
      .add_option("--keep-last", options.overrides.keep_last, "Leave the last N tokens unquantized")
      ->transform(count_from(0, kMaxTokens));
  return several ? presets->allow_extra_args(false) : presets->expected(1)->allow_extra_args(false);
}

void add_model(CLI::App& command, Options& options) {
  command
      .add_option("MODEL", options.input,
                  "A folder, a GGUF, a Hub or Ollama name, a config.json or a capture")
      ->required();
}

void add_model_and_text(CLI::App& command, Options& options, const char* tokens_help) {
  command.add_option("MODEL", options.input, "A folder, a GGUF, or a Hub or Ollama name")
      ->required();
  CLI::Option* text =
      command
          .add_option("--text", options.text_files,
                      "Chats or texts as JSON Lines or a JSON array, a plain text, or a folder of "
                      "those; repeat for several (default: a built-in, model-written text)")
          ->allow_extra_args(false);
  if (tokens_help == nullptr) return;
  command
      .add_option("--token-ids", options.token_ids_file,
                  "A JSON file with a list of token ids, several lists, or input_ids")
      ->excludes(text);
  command.add_option("--tokens", options.tokens, tokens_help)->transform(count_from(1, kMaxTokens));
}

void add_score(CLI::App& command, Options& options) {
  command
      .add_option_function<std::string>(
          "--score",
          [&options](const std::string& which) { options.scores_prompts = which == "all"; },
          "Which tokens of a chat are scored (default assistant)")
      ->check(CLI::IsMember({"assistant", "all"}));
}

void add_engine_options(CLI::App& command, Options& options) {
  add_choice<ScaleConvention>(command, "--convention",
                              {{"activation_scale", ScaleConvention::activation_scale},
                               {"activation_quanter", ScaleConvention::activation_quanter}},
                              options.engine.convention,
                              "How FastDeploy's scales are named (default activation_scale)");
  command.add_flag(
      "--vllm-fork", options.engine.vllm_fork,
      "Allow turboquant_k8v4_spec_nc, which only the vLLM fork amd-dlimpus/vllm serves");
}

CLI::App& add_budget(CLI::App& command, Options& options) {
  command
      .add_option(
          "--trials", options.trials,
          "The maximum number of trials (default: 180 on a GPU, else about 7). A trial runs the "
          "model with some layers' keys or values quantized, to correct the gradients' predictions")
      ->transform(count_from(1, 1000000));
  CLI::App* budget = command.add_option_group("budget")->footer("");
  budget->add_option("--bits", options.bits, "At most this many bits per value")
      ->check(finite_from(0));
  budget->add_option("--gib", options.gibibytes, "At most this many GiB of KV cache per sequence")
      ->check(finite_from(0));
  budget
      ->add_option("--max-kl", options.max_kl,
                   "Find the smallest plan whose KL divergence stays under this")
      ->check(finite_from(0));
  return *budget;
}

void add_needle_grid(CLI::App& command, Options& options) {
  NeedleGrid& grid = options.needle_grid;
  command.add_option("--lengths", grid.lengths, "Comma-separated prompt lengths in tokens")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->transform(count_from(1, kMaxTokens));
  command
      .add_option(
          "--depths", grid.depths,
          "Comma-separated needle positions, in percent of the prompt (default 0,25,50,75,100)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->transform(count_from(0, 100));
  command
      .add_option("--repeats", grid.repeats,
                  "Trials for each length and depth (default: enough for 60 in total)")
      ->transform(count_from(1, kMostNeedleTrials));
}

void add_candidates_and_pins(CLI::App& command, Options& options) {
  command
      .add_option("--candidate", options.candidates,
                  "A codec, or a preset's codecs, that the search may give to any layer; repeat "
                  "for several")
      ->allow_extra_args(false);
  command
      .add_option("--pin", options.pins,
                  "LAYERS=PRESET, as in 0-1=fp8: these layers always get that preset's codecs; "
                  "repeat for several")
      ->allow_extra_args(false);
}

void add_queries(CLI::App& command, Options& options) {
  command
      .add_option("--queries", options.queries,
                  "How many queries to save for the attention metrics (default 64)")
      ->transform(count_from(0, kMaxTokens));
}

void add_dtype(CLI::App& command, Options& options, const char* help) {
  add_choice<DType>(
      command, "--dtype",
      {{"float32", DType::float32}, {"bfloat16", DType::bfloat16}, {"float16", DType::float16}},
      options.dtype, help);
}

void add_verdict(CLI::App& command, Options& options) {
  command
      .add_option("--max-kl", options.max_kl,
                  "Exit with status 3 if a preset's mean KL is over this, or if the text is too "
                  "short for its codecs to run")
      ->check(finite_from(0));
}

void add_splitting(CLI::App& command, Options& options) {
  constexpr const char* kGroup = "Splitting the work by document";
  CLI::Option* output = command.get_option_no_throw("--output");
  if (output == nullptr) {
    output = command.add_option("-o,--output", options.output,
                                "The part to write, or with --parts the .kvstudy file");
    output->group(kGroup);
  }
  const auto choose_shard = [&options](const std::string& text) {
    const size_t slash = std::min(text.find('/'), text.size());
    const int64_t number = parse_integer(text.substr(0, slash)).value_or(0);
    const int64_t count = parse_integer(text.substr(std::min(slash + 1, text.size()))).value_or(0);
    if (number < 1 || number > count || count > kMostParts)
      throw InputError("--shard: expected I/N, with I from 1 to N and N up to {}, found '{}'",
                       kMostParts, text);
    options.shard = {static_cast<int>(number - 1), static_cast<int>(count)};
  };
  CLI::Option* shard = command
                           .add_option_function<std::string>(
                               "--shard", choose_shard,
                               "Run part I of N, counted from 1, and write it to -o for `merge`")
                           ->type_name("I/N");
  CLI::Option* parts =
      command
          .add_option("--parts", options.parts,
                      "Run N parts, one at a time on each GPU of this machine, and merge them. A "
                      "second run does only the missing ones")
          ->transform(count_from(1, kMostParts))
          ->excludes(shard);
  CLI::Option* slurm =
      command.add_flag("--slurm", options.uses_slurm, "Submit those parts as a Slurm job array")
          ->needs(parts);
  command
      .add_option("--sbatch", options.sbatch_options,
                  "An option for sbatch, as in --sbatch=--partition=gpu; repeat for several")
      ->allow_extra_args(false)
      ->needs(slurm)
      ->group(kGroup);
  slurm->group(kGroup);
  for (CLI::Option* option : {shard, parts}) option->needs(output)->group(kGroup);
  for (const char* of_the_whole : {"--max-kl", "--details"}) {
    if (CLI::Option* option = command.get_option_no_throw(of_the_whole)) option->excludes(shard);
  }
}

}  // namespace kvlens::cli
