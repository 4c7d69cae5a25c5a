#include "core/base/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <system_error>

#include "core/base/files.h"

namespace kvlens {
namespace {

constexpr int kTickMilliseconds = 200;

/// In memory, so that the program can read it at its own pace and no disk ever holds it.
File file_holding(std::string_view content) {
  File file(fdopen(memfd_create("input", MFD_CLOEXEC), "r"), &std::fclose);
  if (!file || pwrite(fileno(file.get()), content.data(), content.size(), 0) != std::ssize(content))
    throw std::system_error(errno, std::generic_category());
  return file;
}

class Child {
 public:
  Child(std::vector<std::string>& command, const File& input, std::vector<std::string>& variables) {
    std::array<int, 2> pipe{};
    if (pipe2(pipe.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category());
    std::vector<char*> arguments;
    arguments.reserve(command.size() + 1);
    for (std::string& argument : command) arguments.push_back(argument.data());
    arguments.push_back(nullptr);
    std::vector<char*> environment(variables.size());
    std::ranges::transform(variables, environment.begin(),
                           [](std::string& one) { return one.data(); });
    for (char** inherited = environ; *inherited != nullptr; ++inherited) {
      const std::string_view name(*inherited, std::strcspn(*inherited, "=") + 1);
      if (std::ranges::none_of(variables,
                               [&](const std::string& one) { return one.starts_with(name); }))
        environment.push_back(*inherited);
    }
    environment.push_back(nullptr);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fileno(input.get()), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, pipe[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, pipe[1], STDERR_FILENO);
    const int error =
        posix_spawnp(&id_, arguments[0], &actions, nullptr, arguments.data(), environment.data());
    posix_spawn_file_actions_destroy(&actions);
    close(pipe[1]);
    output_ = pipe[0];
    if (error != 0) {
      close(output_);
      throw std::system_error(error, std::generic_category(), "cannot run " + command[0]);
    }
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  ~Child() {
    close(output_);
    if (id_ == 0) return;
    kill(id_, SIGKILL);
    wait();
  }

  /// Appends what the program has printed, waiting a tick at most. False once it has ended.
  bool read_into(std::string& text) const {
    pollfd ready{output_, POLLIN, 0};
    if (poll(&ready, 1, kTickMilliseconds) <= 0) return true;
    std::array<char, 4096> block{};
    const ssize_t count = read(output_, block.data(), block.size());
    if (count > 0) text.append(block.data(), static_cast<size_t>(count));
    return count > 0;
  }

  bool wait() {
    int status = -1;
    waitpid(id_, &status, 0);
    id_ = 0;
    return status == 0;
  }

 private:
  pid_t id_ = 0;
  int output_ = -1;
};

}  // namespace

ProcessResult run_process(std::vector<std::string> command, const std::function<void()>& tick,
                          std::string_view input, std::vector<std::string> variables) {
  Child child(command, file_holding(input), variables);
  ProcessResult result;
  while (child.read_into(result.output)) tick();
  tick();
  result.succeeded = child.wait();
  return result;
}

}  // namespace kvlens
