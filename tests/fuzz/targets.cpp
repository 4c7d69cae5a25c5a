#include "tests/fuzz/targets.h"

#include "core/base/diff.h"
#include "core/base/text.h"
#include "core/deploy/cost/estimate_curves.h"
#include "core/deploy/engines/preview.h"
#include "core/deploy/import/audit.h"
#include "core/measure/errors/analyzer.h"
#include "core/measure/replies/tool_calls.h"
#include "core/model/capture/capture_file.h"
#include "core/model/config/config.h"
#include "core/model/config/decoder_config.h"
#include "core/model/corpus/records.h"
#include "core/model/gguf/gguf_model.h"
#include "core/model/gguf/gguf_tokenizer.h"
#include "core/model/tokenizer/tokenizer.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "core/workbench/report/report.h"
#include "core/workbench/study/study_file.h"

namespace kvlens::test {
namespace {

constexpr std::string_view kMixedText = "Hello,  wörld 123 <s>日本語</s>\n\tit's 🙂 ab";

ModelShape small_model() {
  ModelShape shape{"small", 12, 256, {}};
  for (int index = 0; index < shape.layer_count; ++index) {
    shape.layers.push_back({LayerIndex{index},
                            fmt::format("model.layers.{}.self_attn", index),
                            4,
                            2,
                            {64, 64},
                            {.window = index % 3 == 0 ? 32 : 0}});
  }
  return shape;
}

/// Files reach these parsers through `read_text`, which lets nothing else pass.
bool is_text(std::string_view bytes) {
  return first_invalid_utf8(bytes) == std::string_view::npos &&
         bytes.find_first_of(std::string_view("\0\r", 2)) == std::string_view::npos;
}

std::string safetensors_of(const std::string& header, std::string_view data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header +
         std::string(data);
}

/// The part before the first zero byte, and the part after it. Mutations then need not keep lengths
/// in step.
std::pair<std::string, std::string> halves_of(std::string_view bytes) {
  const size_t cut = std::min(bytes.find('\0'), bytes.size());
  return {std::string(bytes.substr(0, cut)),
          std::string(bytes.substr(std::min(cut + 1, bytes.size())))};
}

void try_safetensors(std::string_view bytes) {
  const auto [header, data] = halves_of(bytes);
  const std::string file =
      bytes.starts_with('{') ? safetensors_of(header, data) : std::string(bytes);
  static const std::shared_ptr<Backend> backend = make_cpu_backend();
  Analyzer analyzer(std::make_shared<Capture>(read_capture({file, nullptr}, "fuzz")), backend);
  analyzer.analyze(resolve(*find_builtin("fp8"), analyzer.capture().shape)).warnings();
}

/// Seeds are headers alone, so some weights are put behind them.
void try_gguf(std::string_view bytes) {
  const std::string padded = std::string(bytes).append(bytes.size() % 8 == 1 ? 0 : 2 << 20, '<');
  const GgufFile file = read_gguf({padded, nullptr}, "fuzz");
  file.quantization();
  const Json config = gguf_config(file);
  gguf_bytes(file, read_model_shape(config, "fuzz").layer_count);
  for (const auto& [name, tensor] : gguf_tensors(file)) {
    if (tensor.data().bytes.size() != tensor.size) throw std::logic_error(name + " is cut short");
  }
  read_decoder_config(config, "fuzz");
  gguf_tensor_name(file, "model.layers.1.self_attn.q_proj.weight");
  const Tokenizer tokenizer = gguf_tokenizer(file);
  tokenizer.bytes_of(tokenizer.encode("it's  12 words\n"));
}

void try_preset(std::string_view bytes) {
  if (!is_text(bytes)) return;
  static const ModelShape shape = small_model();
  const Imported imported = import_preset({"/nowhere/fuzz.yaml", std::string(bytes)}, shape);
  audit(imported, shape);
  try {
    parse_preset(to_yaml(imported.preset), "fuzz.yaml", {});
  } catch (const InputError& error) {
    throw std::logic_error(fmt::format("a saved preset does not open: {}", error.what()));
  }
  preview_export(imported.preset, shape, *engines()[bytes.size() % engines().size()],
                 {.source = imported.source});
}

/// The text's length chooses the plan. An edit must read back, and then be at rest.
void try_launch(std::string_view bytes) {
  if (!is_text(bytes)) return;
  static const ModelShape shape = small_model();
  const SourceFile file{"/nowhere/fuzz.yaml", std::string(bytes)};
  const Imported imported = import_preset(file, shape);
  const Engine* engine = find_engine(imported.preset.target);
  if (engine == nullptr || engine->syntax == nullptr) return;
  const std::vector<EngineSetting> settings = engine->settings(resolve({}, shape), {});
  Preset preset;
  preset.codecs = settings[bytes.size() % settings.size()].codecs;
  preset.ignore.emplace_back("4");
  const Plan plan = resolve(nearest_preset(preset, shape, *engine).value(), shape);
  ExportOptions options{.chosen = {.context = 4096}, .replaced = file};
  const std::string edited = prepare_export(plan, *engine, options).files.at(0).content;
  options.replaced->text = edited;
  if (prepare_export(plan, *engine, options).files.at(0).content != edited)
    throw std::logic_error("a second export changed the file again");
  with_line_ends_of(bytes, edited);
  unified_diff(bytes, edited, "fuzz");
}

void try_selectors(std::string_view bytes) {
  static const ModelShape shape = small_model();
  Preset preset;
  preset.ignore = parse_layer_list(bytes);
  resolve(preset, shape);
}

void try_tokenizer(std::string_view bytes) {
  const Tokenizer tokenizer(Json::parse(bytes, "fuzz"));
  tokenizer.bytes_of(tokenizer.encode(kMixedText));
}

void try_records(std::string_view bytes) {
  const TextFile file{"fuzz.txt", std::string(bytes), bytes.size() % 2 == 0};
  for (const Record& record : records_of(file)) {
    if (!record.is_json) continue;
    const Json json = Json::parse(record.content, record.name);
    if (kind_of(json) == RecordKind::text) text_in(json);
  }
}

void try_reply(std::string_view bytes) {
  const auto [tools, reply] = halves_of(bytes);
  valid_tool_calls(reply, tools);
}

void try_study(std::string_view bytes) {
  const auto [json, numbers] = halves_of(bytes);
  const std::string file = safetensors_of(
      fmt::format(R"({{"__metadata__":{{"kvlens_study":"1"}},)"
                  R"("study.json":{{"dtype":"U8","shape":[{0}],"data_offsets":[0,{0}]}},)"
                  R"("study.numbers":{{"dtype":"U8","shape":[{1}],"data_offsets":[{0},{2}]}}}})",
                  json.size(), numbers.size(), json.size() + numbers.size()),
      json + numbers);
  const Study study = read_study({file, nullptr}, "fuzz");
  html_report(study);
  const ModelShape& shape = study.capture->shape;
  const Preset& preset = study.presets[study.active].preset;
  estimate_curves(std::span(&preset, 1), shape, {{}, builtin_gpus().front(), shape.context});
  if (const Tuning* tuning = study.results.tuning.get()) {
    tuning->warnings();
    tuning->sensitivities.predicted_kl(
        resolve(tuning->space->preset(tuning->frontier.back().assignment), shape));
  }
}

}  // namespace

const std::map<std::string, void (*)(std::string_view)>& fuzz_targets() {
  static const std::map<std::string, void (*)(std::string_view)> targets{
      {"gguf", try_gguf},           {"launch", try_launch},
      {"preset", try_preset},       {"safetensors", try_safetensors},
      {"selectors", try_selectors}, {"study", try_study},
      {"tokenizer", try_tokenizer}, {"records", try_records},
      {"reply", try_reply}};
  return targets;
}

}  // namespace kvlens::test
