#include "core/workbench/study/archive_file.h"

#include <nlohmann/json.hpp>

#include "core/base/text.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/preset_yaml.h"

namespace kvlens {
namespace {

constexpr size_t kMostJsonBytes = size_t{512} << 20;
constexpr size_t kMostPresets = 1024;
constexpr size_t kMostCodecs = 4096;

/// The rest names these by their places, so they are read first and written last.
void record_pools(const Archive& a, const std::string& origin) {
  Archive::Store& store = a.store();
  const auto parse = [&](const std::string& yaml) {
    return parse_preset(yaml, origin + ": a preset.yaml", builtin_presets(store.shape));
  };
  a["presets"].list(store.presets, 1, kMostPresets,
                    [&](const Archive& item, WrittenPreset& written) {
                      item["yaml"].text(written.yaml);
                      if (a.is_reading()) written.preset = parse(written.yaml);
                      item["name"].text(written.preset.name);
                    });
  a["codecs"].list(store.codecs, 0, kMostCodecs, [&](const Archive& item, Codec& codec) {
    Preset holder;
    holder.name = "codec";
    holder.codecs.key = codec;
    std::string yaml = to_yaml(holder);
    item.text(yaml);
    codec = parse(yaml).codecs.key;
  });
}

Json parse_study_json(std::string_view text, const std::string& origin) {
  if (text.size() > kMostJsonBytes)
    throw InputError("{}: this study's text and presets are larger than the limit of {}", origin,
                     byte_size(kMostJsonBytes));
  return Json::parse(text, origin);
}

}  // namespace

void read_archive(const StudyParts& parts, const std::string& origin,
                  const std::function<void(Capture&)>& complete, const RecordAll& record) {
  const std::string_view numbers = parts.numbers.bytes;
  Archive::Store store{{}, std::vector<double>(numbers.size() / sizeof(double))};
  numbers.copy(reinterpret_cast<char*>(store.numbers.data()),
               store.numbers.size() * sizeof(double));
  const Archive archive(parse_study_json(parts.json.bytes, origin), store);
  Capture outline;
  record_model(archive["model"], outline);
  complete(outline);
  store.shape = outline.shape;
  record_pools(archive, origin);
  record(archive);
}

void write_archive(const Output& output, Safetensors content, const Capture& capture,
                   const RecordAll& record, const Progress& progress) {
  Capture outline = *outline_of(capture);
  Archive::Store store{outline.shape, {}};
  nlohmann::json root;
  const Archive archive(root, store);
  record_model(archive["model"], outline);
  record(archive);
  record_pools(archive, output.path());
  const std::string json = root.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  parse_study_json(json, output.path());  // what would not open again must not replace a file

  content.tensors[kStudyJsonTensor] =
      stored_tensor(DType::uint8, {std::ssize(json)}, {json, nullptr});
  StoredTensor& numbers = content.tensors[kStudyNumbersTensor] = stored_tensor(
      DType::int64, {std::ssize(store.numbers)},
      {{reinterpret_cast<const char*>(store.numbers.data()), store.numbers.size() * sizeof(double)},
       nullptr});
  numbers.type = "F64";
  write_safetensors(output, content, progress);
}

}  // namespace kvlens
