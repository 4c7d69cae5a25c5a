// Which files an export may replace, and what it keeps of them.

#include <map>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/deploy/engines/preview.h"
#include "tests/support/exchange.h"

namespace kvlens::test {
namespace {

namespace fs = std::filesystem;
using testing::Contains;
using testing::Not;

/// A user's config for an engine, and the parts of it that must outlive an export.
struct UserConfig {
  std::string text;
  std::vector<std::string> kept;
};

std::map<const Engine*, UserConfig> user_configs() {
  return {
      {&kVllm,
       {"model: m  # mine\nport: 81\nmax-model-len: 4096\nenforce-eager: true\n",
        {"# mine", "port: 81", "max-model-len: 4096"}}},
      {&kPlugin,
       {"model: m  # mine\nmax-model-len: 4096\nasync-scheduling: true\nadditional-config: {other: "
        "1}\n",
        {"# mine", "max-model-len: 4096", "other: 1"}}},
      {&kLlamaCpp, {"llama-server -m m.gguf --port 81  # mine\n", {"# mine", "--port 81"}}},
      {&kOllama, {"OLLAMA_HOST=:81 ollama serve  # mine\n", {"# mine", "HOST=:81"}}},
      {&kSglang, {"model-path: m  # mine\nmem-fraction-static: 0.8\n", {"# mine", "static: 0.8"}}},
      {&kTensorRtLlm,
       {"max_batch_size: 8  # mine\nkv_cache_config: {enable_block_reuse: false}\n",
        {"# mine", "max_batch_size: 8", "enable_block_reuse: false"}}},
      {&kFastDeploy,
       {"max_model_len: 4096  # mine\nkv_cache_ratio: 0.7\n", {"# mine", "ratio: 0.7"}}},
      {&kLlmCompressor,
       {"a_stage:  # mine\n  run_type: oneshot\n  a_modifiers:\n    GPTQModifier: {scheme: "
        "W4A16}\n",
        {"# mine", "run_type: oneshot", "scheme: W4A16"}}},
      {&kTransformers,
       {R"({"eos_token_id": 2, "temperature": 0.6})", {"\"eos_token_id\": 2", "0.6"}}},
      {&kKvTuner, {"0: {nbits_key: 8, nbits_value: 4}  # mine\n", {"# mine"}}}};
}

/// A quantizing plan that the engine serves, with no file of scales.
Plan plan_served_by(const Engine& engine) {
  const std::map<const Engine*, std::string> yaml{
      {&kLlamaCpp, "key: q8_0\nvalue: q4_0"},
      {&kOllama, "base: q8_0"},
      {&kFastDeploy, "key: block_wise_fp8\nvalue: block_wise_fp8"},
      {&kTransformers, "base: quanto4"},
      {&kKvTuner, "key: kvtuner4\nvalue: kvtuner4"}};
  return resolve(preset(yaml.contains(&engine) ? yaml.at(&engine) : "base: fp8"), llama(4));
}

Plan plan_with_scales(const std::string& codec_name, double scale) {
  const std::string layers = fmt::format("layers: {{0: {{scale: [{}]}}}}", scale);
  ModelShape shape = model_shape(1, 64, 1, 1);
  shape.type = "llama";
  return resolve(
      preset(fmt::format(
          "key: {0}\nvalue: {0}\ncalibration: [{{side: key, {1}}}, {{side: value, {1}}}]",
          codec_name, layers)),
      shape);
}

std::map<fs::path, std::string> files_in(const Scratch& scratch) {
  std::map<fs::path, std::string> files;
  for (const fs::path file : fs::directory_iterator(scratch.path()))
    files[file] = map_file(file).bytes;
  return files;
}

/// The error of an export, which must leave the folder as it was.
std::string refused_export(const Scratch& scratch, const Plan& plan, const Engine& engine,
                           const fs::path& output, const ExportOptions& options = {}) {
  const auto before = files_in(scratch);
  std::string error = input_error([&] { export_plan(plan, engine, options, output); });
  EXPECT_EQ(files_in(scratch), before);
  return error;
}

/// The error of an export over `content`, which the check before the work must give too.
std::string refused_over(const Engine& engine, const std::string& content) {
  SCOPED_TRACE(fmt::format("{} over {}", engine.name, printable(content)));
  const Scratch scratch;
  const fs::path file = scratch.write(std::string(engine.file_name), content);
  std::string error = refused_export(scratch, plan_served_by(engine), engine, file);
  EXPECT_THAT(error, mentions(file.string() + ": ", "left as it is"));
  EXPECT_EQ(input_error([&] { check_export_output(engine, {}, file); }), error);
  EXPECT_EQ(input_error([&] { check_export_output(engine, {}, scratch.path()); }), error);
  return error;
}

std::string exported_text(const Engine& engine) {
  return prepare_export(plan_served_by(engine), engine, {}).files.at(0).content;
}

TEST(ExportFiles, AnEnginesOwnConfigKeepsItsSettingsAndCanBeExportedOverAgain) {
  for (const Engine* engine : engines()) {
    SCOPED_TRACE(engine->name);
    const UserConfig config = user_configs().at(engine);
    const Scratch scratch;
    const fs::path file = scratch.write(std::string(engine->file_name), config.text);
    check_export_output(*engine, {}, file);
    export_plan(plan_served_by(*engine), *engine, {}, file);
    const std::string first = read_text(file);
    EXPECT_NE(first, config.text);
    for (const std::string& part : config.kept) EXPECT_THAT(first, mentions(part));
    export_plan(plan_served_by(*engine), *engine, {}, scratch.path());
    EXPECT_EQ(read_text(file), first);
  }
}

TEST(ExportFiles, AnUnreadableConfigIsRefusedWithItsCause) {
  for (const Engine* engine : engines()) {
    const std::string own = exported_text(*engine);
    const std::string line = fmt::format(":{}: ", std::ranges::count(own, '\n') + 1);
    EXPECT_THAT(refused_over(*engine, own + "# caf\xE9\n"), mentions(line, "not UTF-8"));
    std::string utf16 = "\xFF\xFE";
    for (const char letter : own) utf16 += {letter, '\0'};
    EXPECT_THAT(refused_over(*engine, utf16), mentions(":1: ", "not UTF-8"));

    if (own.starts_with("#!")) continue;
    const auto cause = [&](const char* in_yaml) {
      return engine == &kTransformers ? "not valid JSON" : in_yaml;
    };
    EXPECT_THAT(refused_over(*engine, own + "a: [1\n"), mentions(cause("not valid YAML")));
    EXPECT_THAT(refused_over(*engine, own + "---\nport: 1\n"), mentions(cause("second document")));
    EXPECT_THAT(
        refused_over(*engine, R"({"kv-cache-dtype": "fp8", "cache_implementation": "dynamic",})"),
        mentions("not valid JSON"));
  }
}

TEST(ExportFiles, AFileOfAnotherKindIsRefused) {
  for (const Engine* engine : engines()) {
    for (const auto& [text, kind] : std::vector<std::pair<std::string, std::string>>{
             {R"({"kvlens": 1, "base": "fp8"})", "a KV Lens preset"},
             {R"({"model_type": "gemma2", "cache_implementation": "hybrid"})", "a model's config"},
             {R"({"services": {"llm": {"image": "nginx"}}})", "a compose file"},
             {R"({"apiVersion": "v1", "kind": "Pod"})", "a Kubernetes manifest"}}) {
      EXPECT_THAT(refused_over(*engine, text), mentions(kind));
    }
    for (const char* text :
         {"kvlens: 1\nbase: fp8\n", "Buy milk.\n", "Note: call Ann\nModel: the big one\n",
          "# Notes\n\n- one\n- two\n", "# only a comment\n", "a,b\n1,2\n",
          "host: db\nport: 5432\nuser: me\n", "mod_modifier: ctrl\n",
          "base_model: m\nlearning_rate: 0.1\ntensor_parallel_size: 2\n",
          R"({"name": "app", "version": "1.0"})",
          R"({"dim": 4096, "n_layers": 32, "max_seq_len": 8})",
          R"({"quantization": {"kv_cache_quant_algo": "FP8"}})",
          R"({"quant_method": "compressed-tensors", "kv_cache_scheme": {"num_bits": 8}})",
          "#!/bin/sh\necho vllm serve m --kv-cache-dtype fp8\n", "[user]\nname = me\n"})
      refused_over(*engine, text);
  }
}

TEST(ExportFiles, AnotherEnginesFileIsRefused) {
  for (const Engine* engine : engines()) {
    for (const Engine* other : engines()) {
      if (&other->server() == &engine->server()) continue;
      refused_over(*engine, exported_text(*other));
      refused_over(*engine, user_configs().at(other).text);
    }
  }
  EXPECT_THAT(refused_over(kVllm, user_configs().at(&kSglang).text),
              mentions("settings for SGLang"));
}

TEST(ExportFiles, NoInputIsReplacedButTheConfigThatWasImported) {
  for (const Engine* engine : engines()) {
    SCOPED_TRACE(engine->name);
    const Scratch scratch;
    const Plan plan = plan_served_by(*engine);
    const fs::path file = scratch.write(std::string(engine->file_name), exported_text(*engine));
    if (engine->loads_plans()) export_plan(plan, *engine, {}, file);  // an import needs its plan
    ExportOptions options{.inputs = {file}};
    EXPECT_THAT(refused_export(scratch, plan, *engine, file, options),
                mentions("overwrite an input"));
    EXPECT_THAT(input_error([&] { check_export_output(*engine, options, scratch.path()); }),
                mentions("overwrite an input"));
    options.source = load_preset(file, llama(4)).source;
    EXPECT_EQ(options.source->format, engine->server().name);
    EXPECT_EQ(export_plan(plan, *engine, options, file).files.at(0).path, file);
  }
}

TEST(ExportFiles, AModelsFilesAreNeverWrittenButItsGenerationConfigIs) {
  const Scratch scratch;
  scratch.write("config.json", R"({"quantization_config": {"kv_cache_quant_type": "int8"}})");
  scratch.write("model.safetensors", "weights");
  for (const Engine* engine : engines()) {
    for (const char* name : {"config.json", "model.safetensors", "tokenizer.json"}) {
      EXPECT_THAT(refused_export(scratch, plan_served_by(*engine), *engine, scratch.path(name)),
                  mentions("a model's own files"));
    }
  }
  const fs::path file =
      scratch.write("generation_config.json",
                    R"({"chat_format": "chatml", "cache_config": {"max_cache_len": 9}})");
  EXPECT_THAT(export_plan(plan_served_by(kTransformers), kTransformers, {}, file).notes,
              Contains(mentions("max_cache_len: 9 was removed")));
  EXPECT_THAT(read_text(file), mentions("chatml", "quanto"));
}

TEST(ExportFiles, ABadNameOrFolderFailsBeforeTheWorkAndAStreamDoesNot) {
  const Scratch scratch;
  for (const Engine* engine : engines()) {
    check_export_output(*engine, {}, "/dev/null");
    EXPECT_THAT(input_error([&] { check_export_output(*engine, {}, scratch.path("no/a.yaml")); }),
                mentions("does not exist"));
  }
  EXPECT_THAT(input_error([&] { check_export_output(kSglang, {}, scratch.path("a.txt")); }),
              mentions(".yaml or .yml"));
  EXPECT_THAT(refused_export(scratch, plan_served_by(kLlmCompressor), kLlmCompressor, "/dev/null"),
              mentions("several files"));
  EXPECT_TRUE(fs::is_empty(scratch.path()));
}

TEST(ExportFiles, TheOutputKeepsItsOwnSettingsWhenThePresetCameFromAnotherFile) {
  for (const auto& [engine, config] : user_configs()) {
    SCOPED_TRACE(engine->name);
    const Scratch scratch;
    const Imported source =
        load_preset(scratch.write("source", exported_text(engine->server())), llama(4));
    const fs::path file = scratch.write(std::string(engine->file_name), config.text);
    EXPECT_THAT(
        export_plan(plan_served_by(*engine), *engine, {.source = source.source}, file).notes,
        Contains(mentions("None were copied")));
    for (const std::string& part : config.kept) EXPECT_THAT(read_text(file), mentions(part));
  }
}

TEST(ExportFiles, OneEnginesSettingsAreNotCarriedToAnother) {
  const ExportOptions options{.source = imported("model-path: m\nkv-cache-dtype: fp8_e4m3").source};
  const auto text_for = [&](const Engine& engine) {
    return prepare_export(plan_served_by(engine), engine, options).files.at(0).content;
  };
  EXPECT_THAT(text_for(kSglang), mentions("model-path: m\n"));
  EXPECT_THAT(text_for(kVllm), Not(mentions("model-path")));
}

TEST(ExportFiles, ACommentNextToTheHeadingStays) {
  const Scratch scratch;
  const fs::path file = scratch.write(
      "serve.yaml",
      replace_all(exported_text(kVllm), "\nkv-cache-dtype:", "\n# one\n#   two\nkv-cache-dtype:"));
  export_plan(resolve(preset("base: none"), llama(4)), kVllm, {}, file);
  EXPECT_THAT(read_text(file), testing::EndsWith("auto\n# one\n#   two\nkv-cache-dtype: auto\n"));
  EXPECT_THAT(read_text(file), Not(mentions("fp8")));
}

TEST(ExportFiles, FastDeploysConfigIsEditedInPlaceToo) {
  const Scratch scratch;
  const std::string rest = "  # types\r\n\r\nkv_cache_ratio:   0.7\r\n";
  const fs::path file =
      scratch.write("serve.yaml", R"(quantization: '{"quantization":"mix_quant"}')" + rest);
  export_plan(plan_served_by(kFastDeploy), kFastDeploy, {}, file);
  EXPECT_EQ(
      map_file(file).bytes,
      R"(quantization: '{"quantization":"mix_quant","kv_cache_quant_type":"block_wise_fp8"}')" +
          rest);
}

TEST(ExportFiles, ARewrittenRecipeKeepsItsCommentsEscapesAndQuotedKeys) {
  const Scratch scratch;
  const fs::path file = scratch.write("recipe.yaml", R"(a_stage:
  a_modifiers:
    GPTQModifier:
      a: bob's  # one
      b: a#b # two
      c: {"0": "\U0001F600", "no": "x\" # no"} # three
)");
  export_plan(plan_served_by(kLlmCompressor), kLlmCompressor, {}, file);
  EXPECT_THAT(read_text(file), mentions("\n\n# one\n# two\n# three\n", "\"0\": \"\U0001F600\"",
                                        R"("no": "x\" # no")"));
}

TEST(ExportFiles, ASettingThatCannotBeKeptStopsTheExport) {
  for (const auto& [line, cause] : {std::pair{"api-key: !ENV KEY", "!ENV"},
                                    {"a: {a: 1, A: 2}", "differ only in case"},
                                    {R"(a: "a\_b")", "escape"}}) {
    EXPECT_THAT(refused_over(kFastDeploy, fmt::format("kv_cache_ratio: 1\n{}\n", line)),
                mentions(":2: ", cause));
  }
  const auto refusal_by = [](const Engine& engine, const Plan& plan, const std::string& text) {
    const Scratch scratch;
    return refused_export(scratch, plan, engine, scratch.write("a.yaml", text));
  };
  EXPECT_THAT(
      refusal_by(kSglang, plan_with_scales("fp8_tensor", 2), "services: {a: {image: sglang}}"),
      mentions("a.yaml:1: ", "inside the container"));
  EXPECT_THAT(refusal_by(kFastDeploy, plan_served_by(kFastDeploy), "quantization: wint4\n"),
              mentions("a.yaml:1: quantization"));
  EXPECT_THAT(refusal_by(kLlmCompressor, plan_served_by(kLlmCompressor),
                         "quant:\n  GPTQModifier: {}\n  extra: 1\n"),
              mentions("a.yaml:3: 'extra'"));
}

TEST(ExportFiles, ScalesAreReplacedOnlyAsAnExportLeftThem) {
  constexpr auto kQuanter = ScaleConvention::activation_quanter;
  for (const auto& [engine, codec_name, options, name] :
       std::vector<std::tuple<const Engine*, std::string, ExportOptions, std::string>>{
           {&kSglang, "fp8_tensor", {}, ""},
           {&kFastDeploy, "fastdeploy_fp8", {}, ""},
           {&kFastDeploy, "fastdeploy_fp8", {}, "scales.json"},
           {&kFastDeploy, "fastdeploy_fp8", {.convention = kQuanter}, ""}}) {
    SCOPED_TRACE(fmt::format("{} to '{}'", engine->name, name));
    const Scratch scratch;
    const fs::path output = scratch.path(name);
    const Export first = export_plan(plan_with_scales(codec_name, 2), *engine, options, output);
    const fs::path config = first.files.at(0).path;
    const fs::path scales = first.files.at(1).path;
    write_file(config, read_text(config) + "port: 81\n");
    check_export_output(*engine, options, output);
    export_plan(plan_with_scales(codec_name, 3), *engine, options, output);
    EXPECT_NE(read_text(scales), first.files[1].content);
    EXPECT_THAT(read_text(config), mentions("\nport: 81\n"));

    const Plan next = plan_with_scales(codec_name, 5);
    ExportOptions reading_them = options;
    reading_them.inputs = {scales};
    EXPECT_THAT(refused_export(scratch, next, *engine, output, reading_them), mentions("an input"));
    for (const std::string& text : {replace_all(read_text(scales), "3", "4"), std::string("{}")}) {
      write_file(scales, text);
      EXPECT_THAT(refused_export(scratch, next, *engine, output, options),
                  mentions(scales.string(), "earlier export"));
    }
  }
}

TEST(ExportFiles, SglangsScalesAreForTheGpusOfTheFileThatGetsThem) {
  const Plan plan = plan_with_scales("fp8_tensor", 2);
  for (const char* text : {"tp-size: 4\n", "sglang serve m --tp 4\n"}) {
    const Scratch scratch;
    const fs::path file = scratch.write("it's mine.yaml", text);
    export_plan(plan_with_scales("fp8_tensor", 3), kSglang, {}, file);
    export_plan(plan, kSglang, {}, file);
    const Plan back = resolve(load_preset(file, llama(1)).preset, llama(1));
    EXPECT_EQ(fit_in(back.layers.front(), Side::key), fit_in(plan.layers.front(), Side::key));
  }
}

TEST(ExportFiles, AConfigBesideTheOutputMustBeOursAndKeepsWhatWasAdded) {
  const Scratch scratch;
  const Plan plan = plan_served_by(kLlmCompressor);
  const fs::path beside = scratch.write("recipe.vllm.yaml", "port: 1\n");
  EXPECT_THAT(refused_export(scratch, plan, kLlmCompressor, scratch.path()),
              mentions(beside.string(), "earlier export"));
  write_file(beside, exported_text(kVllm) + "port: 1  # mine\n");
  export_plan(plan, kLlmCompressor, {}, scratch.path());
  EXPECT_THAT(read_text(beside), mentions("\nport: 1  # mine\n"));
}

}  // namespace
}  // namespace kvlens::test
