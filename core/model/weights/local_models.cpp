#include "core/model/weights/local_models.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/base/text.h"
#include "core/model/config/config.h"
#include "core/model/gguf/gguf_model.h"
#include "core/model/weights/checkpoint_config.h"
#include "core/model/weights/hub.h"
#include "core/model/weights/model_names.h"
#include "core/model/weights/weight_files.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

LocalModel cached_checkpoint(const fs::path& entry) {
  const std::string name = repository_in(entry);
  const fs::path folder = main_snapshot(entry);
  const CheckpointTraits traits =
      read_model_shape(read_checkpoint_config(folder / "config.json"), name).checkpoint;
  LocalModel model{name, name, ModelStore::hub_cache,
                   traits.quant_method.empty() ? traits.dtype : traits.quant_method, 0};
  if (!has_weights(folder)) return model;
  for (const std::string& file : weight_files(folder))
    model.bytes += static_cast<int64_t>(fs::file_size(folder / file));
  return model;
}

LocalModel described(const StoredGguf& stored, const std::vector<StoredGguf>& all) {
  const GgufFile file = read_gguf(stored.path);
  LocalModel model{gguf_stem(stored.path.string()), stored.path, stored.store, file.quantization(),
                   0};
  read_model_shape(gguf_config(file), model.name);
  for (const fs::path& split : gguf_splits(stored.path))
    model.bytes += static_cast<int64_t>(fs::file_size(split));
  if (stored.store == ModelStore::ollama) {
    model.name = model.model = stored.ollama_name;
  } else if (!stored.repository.empty()) {
    std::vector<std::string> files;
    for (const StoredGguf& other : all) {
      if (other.repository == stored.repository) files.push_back(other.file);
    }
    model.name = fmt::format("{}:{}", stored.repository, tag_of(stored.file, files));
    // LM Studio also keeps imported files, under names that the Hub does not have.
    if (stored.store != ModelStore::lm_studio && parse_hub_name(model.name))
      model.model = model.name;
  }
  return model;
}

}  // namespace

std::vector<LocalModel> local_models(const Progress& progress) {
  std::vector<LocalModel> models;
  std::set<std::string> seen;
  const auto add = [&](const auto& read) {
    progress.step("Looking for models");
    try {
      if (LocalModel model = read(); seen.insert(model.model).second)
        models.push_back(std::move(model));
    } catch (const std::runtime_error&) {  // these folders hold every kind of model
    }
  };
  const std::vector<StoredGguf> ggufs = stored_ggufs();
  for (const StoredGguf& stored : ggufs) add([&] { return described(stored, ggufs); });
  std::error_code ignored;
  for (const fs::path& entry : fs::directory_iterator(hub_cache(), ignored)) {
    if (!repository_in(entry).empty()) add([&] { return cached_checkpoint(entry); });
  }
  // The config beside a repository's GGUFs is no model of its own.
  std::erase_if(models, [&](const LocalModel& model) {
    return model.bytes == 0 && std::ranges::count(ggufs, model.name, &StoredGguf::repository) > 0;
  });
  std::ranges::stable_sort(models, {},
                           [](const LocalModel& model) { return lower_case(model.name); });
  return models;
}

}  // namespace kvlens
