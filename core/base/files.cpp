#include "core/base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <random>
#include <system_error>

#include "core/base/error.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxTextBytes = size_t{256} << 20;

/// Few enough to reach a slow disk before a cancellation has waited a second.
constexpr int64_t kBytesPerSync = int64_t{32} << 20;

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

std::string last_error() { return std::generic_category().message(errno); }

File open_file(const fs::path& path, const char* mode, const fs::path& shown_as) {
  if (std::error_code ignored; fs::is_directory(shown_as, ignored)) {
    throw InputError("{}: this is a folder, not a file", shown_as.string());
  }
  File file(std::fopen(path.c_str(), mode), &std::fclose);
  if (!file) throw InputError("{}: {}", shown_as.string(), last_error());
  return file;
}

std::atomic<int> open_drafts = 0;
std::atomic<int> held_signal = 0;

void end_if_interrupted() {
  if (held_signal == 0 || open_drafts > 0) return;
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

}  // namespace

MappableFile::MappableFile(const fs::path& path)
    : name_(path), file_(open_file(path, "rbe", path)) {
  if (!fs::is_regular_file(path)) throw InputError("{}: not a regular file", name_);
  size_ = fs::file_size(path);
  if (size_ == 0) throw InputError("{}: the file is empty", name_);
}

SharedBytes MappableFile::map(size_t offset, size_t count) const {
  if (count == 0) return {};
  const size_t lead = offset % sysconf(_SC_PAGESIZE);
  void* start = mmap(nullptr, lead + count, PROT_READ, MAP_PRIVATE, fileno(file_.get()),
                     static_cast<off_t>(offset - lead));
  if (start == MAP_FAILED) throw std::system_error(errno, std::generic_category(), name_);
  return {{static_cast<const char*>(start) + lead, count},
          std::shared_ptr<void>(start, [size = lead + count](void* data) { munmap(data, size); })};
}

SharedBytes map_file(const fs::path& path) {
  const MappableFile file(path);
  return file.map(0, file.size());
}

std::string read_text(const fs::path& path) {
  const File file = open_file(path, "rbe", path);
  std::string text;
  std::string block(size_t{1} << 16, '\0');
  while (const size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    text.append(block, 0, count);
    if (text.size() > kMaxTextBytes) {
      throw InputError("{}: a text file may hold {} MiB at most", path.string(),
                       kMaxTextBytes >> 20);
    }
  }
  if (std::ferror(file.get()) != 0) throw InputError("{}: {}", path.string(), last_error());

  const size_t invalid = std::min(first_invalid_utf8(text), text.find('\0'));
  if (invalid != std::string::npos) {
    throw InputError("{}:{}: this is not UTF-8 text; save the file as UTF-8", path.string(),
                     1 + std::ranges::count(std::string_view(text).substr(0, invalid), '\n'));
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return replace_all(replace_all(text, "\r\n", "\n"), "\r", "\n");
}

std::string ending_of(const fs::path& path) { return lower_case(path.extension().string()); }

bool is_stream(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(path) || fs::equivalent(path, "/dev/stdout", ignored);
}

Draft::Guard::Guard() { ++open_drafts; }

Draft::Guard::~Guard() {
  std::error_code ignored;
  fs::remove(file, ignored);
  --open_drafts;
  end_if_interrupted();
}

Draft::Draft(const fs::path& path, std::span<const std::string_view> pieces,
             const Progress& progress) {
  if (is_stream(path)) {
    write_pieces(fs::is_other(path) ? open_file(path, "wbe", path).get() : stdout, pieces, path,
                 progress);
    return;
  }
  target_ = fs::weakly_canonical(path);
  const fs::path draft = waiting_.emplace().file =
      target_.parent_path() / fmt::format(".kvlens-{:08x}.part", std::random_device()());
  const File file = open_file(draft, "wbxe", path);
  if (fs::exists(target_)) fs::permissions(draft, fs::status(target_).permissions());
  write_pieces(file.get(), pieces, path, progress);
}

void Draft::commit() {
  if (waiting_) fs::rename(waiting_->file, target_);
}

void write_file(const fs::path& path, std::string_view text) {
  Draft(path, std::span(&text, 1)).commit();
}

void remove_drafts_on_interrupt() {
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
