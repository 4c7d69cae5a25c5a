#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/json.h"
#include "core/base/model_shape.h"
#include "core/base/progress.h"
#include "core/model/tokenizer/chat_template.h"
#include "core/model/weights/hub.h"

namespace kvlens {

struct GgufFile;
struct StoredGguf;
class Tokenizer;

/// The names by which other programs find a model. Any of them may be empty.
struct ModelAddress {
  std::filesystem::path path{};  ///< in full: its folder, or the first split of its GGUF
  std::string hub{};             ///< with a tag, if it is a GGUF
  std::string ollama{};

  /// The one by which `ModelSource` finds these very weights again, from any folder.
  std::string exact() const {
    return !ollama.empty() ? ollama : !hub.empty() ? hub : path.string();
  }
};

/// A model as the user named it:
///
/// - a folder, or a config.json in one;
/// - a GGUF, any of its splits, or a folder that has one model's GGUFs;
/// - a name on the Hugging Face Hub, with a tag if it is to choose a GGUF;
/// - a name in Ollama.
///
/// What is not on disk is fetched from the Hub as it is asked for.
class ModelSource {
 public:
  enum class Network { on, off };

  /// With the network off, only `name` and `address` are of use.
  ModelSource(const std::string& model, Progress progress, Network network = Network::on);

  /// A copy that reports to nobody, and so may outlive the work that opened this one.
  ModelSource unattended() const;

  /// The name on the Hub or in Ollama, or else that of the folder or the file.
  const std::string& name() const { return name_; }
  const ModelAddress& address() const { return address_; }
  bool is_gguf() const { return !gguf_path_.empty() || !gguf_on_hub_.empty(); }

  /// Not for a GGUF.
  std::filesystem::path config_file() const;
  /// See `read_checkpoint_config` and `gguf_config`.
  Json config() const;
  /// As `config`, but a GGUF that can only be sized is refused.
  Json config_to_run() const;
  /// With all that the weights tell, if they are here and readable. It never downloads them.
  ModelShape shape() const;
  /// Throws `InputError` if it has none that we read.
  Tokenizer tokenizer() const;
  ChatTemplate chat_template() const;

  /// Fetches a GGUF of which only the header is here, and says whether it did. The file may then be
  /// newer than the header was.
  bool download_gguf();
  /// The folder or the GGUF that `read_weights` takes. It fetches what is missing.
  std::filesystem::path weights();

 private:
  void find_on_disk(const std::filesystem::path& path);
  void find_by_name(const std::string& model, Network network);
  void find_hub_gguf(const HubRepository& hub, const std::string& tag, Network network);
  void take(const StoredGguf& stored, const std::string& hub_name);

  std::filesystem::path folder() const;
  /// The file, or its header alone.
  std::filesystem::path gguf_path() const;
  const GgufFile& gguf() const;

  std::string name_;
  ModelAddress address_;
  std::optional<HubRepository> hub_;    // if anything may have to be fetched
  std::filesystem::path local_config_;  // of a local folder
  std::filesystem::path gguf_path_;     // if it is on disk
  std::string gguf_on_hub_;             // its file there, if it is not
  mutable std::shared_ptr<const GgufFile> gguf_;
  mutable std::optional<Json> config_;
  Progress progress_;
};

/// Whether it is to be read as a GGUF: it starts as one, or is named as one.
bool is_gguf_model(const std::filesystem::path& file);
/// Whether this is a JSON file that names a `model_type`.
bool is_model_config(const std::filesystem::path& file);
/// Whether this is a GGUF, or a folder that has some and no safetensors weights.
bool holds_gguf(const std::filesystem::path& path);
/// Whether this is a folder with a config.json and no weights of any kind, or a GGUF that can only
/// be sized.
bool holds_only_a_config(const std::filesystem::path& path);

}  // namespace kvlens
