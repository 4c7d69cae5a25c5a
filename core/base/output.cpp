#include "core/base/output.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <random>
#include <system_error>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/regex.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

/// Few enough to reach a slow disk before a cancellation has waited a second.
constexpr int64_t kBytesPerSync = int64_t{32} << 20;

std::atomic<int> pending_writes = 0;
std::atomic<int> held_signal = 0;

void end_if_interrupted() {
  if (held_signal == 0 || pending_writes > 0) return;
  std::signal(held_signal, SIG_DFL);
  std::raise(held_signal);
}

void write_pieces(FILE* file, std::span<const std::string_view> pieces, const fs::path& shown_as,
                  const Progress& progress) {
  const auto check = [&](bool succeeded) {
    if (!succeeded) throw std::system_error(errno, std::generic_category(), shown_as.string());
  };
  const auto sync = [&] {
    check(std::fflush(file) == 0 && (fsync(fileno(file)) == 0 || errno == EINVAL));
    if (held_signal != 0) throw Cancelled();
  };
  int64_t total = 0;
  for (const std::string_view piece : pieces) total += std::ssize(piece);
  int64_t done = 0;
  for (std::string_view piece : pieces) {
    while (!piece.empty()) {
      const std::string_view part = piece.substr(0, kBytesPerSync - done % kBytesPerSync);
      check(std::fwrite(part.data(), 1, part.size(), file) == part.size());
      piece.remove_prefix(part.size());
      done += std::ssize(part);
      if (done % kBytesPerSync != 0) continue;
      sync();
      progress.step("Saving", done, total);
    }
  }
  sync();
}

/// The name alone decides, since a new model.safetensors would hide a sharded model's weights.
/// generation_config.json is not among them: it holds transformers' cache settings.
bool is_model_file(const fs::path& path) {
  static const Regex names(
      R"((config|hf_quant_config|quantize_config|(pre)?processor_config|tokenizer(_config)?|)"
      R"(special_tokens_map|added_tokens|vocab)\.json$|tokenizer\.model$|merges\.txt$|)"
      R"(chat_template\.|(pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?$)");
  std::error_code ignored;
  return names.matches_start(path.filename().string()) &&
         fs::exists(path.parent_path() / "config.json", ignored);
}

/// By its name, as a new file could stand in for a split, or else by its first bytes.
bool is_gguf_file(const fs::path& path) {
  if (ending_of(path) == ".gguf") return true;
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && access(path.c_str(), R_OK) == 0 &&
         read_start(path, 4) == "GGUF";
}

/// The Hub's cache, llama.cpp's, LM Studio's or Ollama's. Each program trusts what it finds there.
bool is_in_model_store(const fs::path& path) {
  static const Regex stores(
      R"((?s).*/(models--[^/]+/(blobs|snapshots|refs|trees|kvlens)/|\.cache/llama\.cpp/|)"
      R"((\.lmstudio|lm-studio)/models/|manifest=[^/]*\.json\z|[^/]*\.gguf\.etag\z))");
  if (stores.matches_start(printable(path.string()))) return true;
  // Ollama's may be anywhere.
  std::error_code ignored;
  for (fs::path part = path.parent_path(); part.has_relative_path(); part = part.parent_path()) {
    if ((part.filename() == "blobs" || part.filename() == "manifests") &&
        fs::is_directory(part.parent_path() / "blobs", ignored) &&
        fs::is_directory(part.parent_path() / "manifests", ignored))
      return true;
  }
  return false;
}

}  // namespace

bool is_stream(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(path) || fs::equivalent(path, "/dev/stdout", ignored);
}

Output::Output(fs::path path, FileKind kind, Paths inputs)
    : path_(std::move(path)), kind_(std::move(kind)), inputs_(std::move(inputs)) {
  if (path_.empty()) throw InputError("the output's file name is empty");
  check();
  // Permission bits do not tell of a read-only mount, so the test is a real file.
  if (!is_stream()) PendingWrite(*this, {});  // NOLINT(bugprone-unused-raii)
}

void Output::check() const {
  const std::string name = path_.string();
  std::error_code error;
  if (fs::is_directory(path_, error))
    throw InputError("{}: this is a folder; give a file name", name);
  const fs::path target = fs::weakly_canonical(fs::absolute(path_), error);
  if (std::ranges::any_of(inputs_, [&](const fs::path& input) {
        std::error_code ignored;
        return fs::is_regular_file(input, ignored) && fs::equivalent(input, path_, ignored);
      }))
    throw InputError("{}: the output would overwrite an input; choose another name", name);
  if (error && !fs::is_other(fs::status(path_, error)))
    throw InputError("{}: {}", name, error.message());
  if (is_stream()) return;
  if (!fs::is_directory(target.parent_path(), error))
    throw InputError("{}: the folder {} does not exist", name, target.parent_path().string());
  if (is_model_file(fs::absolute(path_)) || is_model_file(target) || is_gguf_file(path_) ||
      is_gguf_file(target) || is_in_model_store(target))
    throw InputError("{}: a model's own files are never written; choose another name", name);
  if (fs::exists(target)) check_replaceable();
}

void Output::check_replaceable() const {
  // Renaming would ignore the file's own permissions, and root ignores them anyway.
  constexpr fs::perms kWrite =
      fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;
  if ((fs::status(path_).permissions() & kWrite) == fs::perms::none ||
      access(path_.c_str(), W_OK) != 0)
    throw InputError("{}: this file is read-only, so it was left as it is", path_.string());
  std::string reason;
  try {
    if (fs::is_empty(path_) || kind_.matches(path_)) return;
  } catch (const InputError& error) {
    reason = fmt::format("\n{}", error.what());
  }
  throw InputError(
      "{}: this file is not {}, so it was left as it is; choose another name, or remove it first{}",
      path_.string(), kind_.name, reason);
}

Output Output::only_if(std::function<void()> condition) const {
  Output output = *this;
  output.condition_ = std::move(condition);
  return output;
}

void Output::write(std::string_view content) const {
  PendingWrite(*this, std::span(&content, 1)).commit();
}

PendingWrite::PartFile::PartFile(const fs::path& folder)
    : path(folder / fmt::format(".kvlens-{:08x}.part", std::random_device()())) {
  ++pending_writes;
}

PendingWrite::PartFile::~PartFile() {
  std::error_code ignored;
  fs::remove(path, ignored);
  --pending_writes;
  end_if_interrupted();
}

PendingWrite::PendingWrite(const Output& output, std::span<const std::string_view> pieces,
                           const Progress& progress) {
  output.check();
  const fs::path& path = output.path();
  if (output.is_stream()) {
    write_pieces(fs::is_other(path) ? open_file(path, "wbe", path).get() : stdout, pieces, path,
                 progress);
    output.condition_();
    return;
  }
  target_ = fs::weakly_canonical(fs::absolute(path));
  const fs::path& part = part_.emplace(target_.parent_path()).path;
  const File file = open_file(part, "wbxe", path);
  if (fs::exists(target_)) fs::permissions(part, fs::status(target_).permissions());
  write_pieces(file.get(), pieces, path, progress);
  output.condition_();
}

void PendingWrite::commit() {
  if (part_) fs::rename(part_->path, target_);
}

void remove_pending_writes_on_interrupt() {
  const auto hold = [](int signal) {
    held_signal = signal;
    end_if_interrupted();
  };
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(signal, hold) == SIG_IGN) std::signal(signal, SIG_IGN);  // as under nohup
  }
  std::signal(SIGXFSZ, SIG_IGN);  // a write past a quota then fails like any other
}

}  // namespace kvlens
