#include <cstdio>
#include <system_error>

#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "app/cli/parser.h"
#include "core/base/error.h"
#include "core/base/output.h"

namespace {

int fail(const std::exception& error, int status) {
  kvlens::cli::print_status(fmt::format("error: {}", error.what()));
  return status;
}

int run(int argc, char** argv) {
  try {
    return kvlens::cli::parse_and_run(argc, argv);
  } catch (const kvlens::InputError& error) {
    return fail(error, kvlens::kBadInput);
  } catch (const kvlens::cli::LimitPassed& error) {
    return fail(error, kvlens::kLimitPassed);
  } catch (const std::exception& error) {
    return fail(error, kvlens::kFailure);
  }
}

}  // namespace

int main(int argc, char** argv) {
  kvlens::remove_pending_writes_on_interrupt();
  const int status = run(argc, argv);
  // A full disk shows only when the buffer is flushed, and a script must not take that for success.
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
  return fail(std::system_error(errno, std::generic_category(), "cannot write to stdout"),
              kvlens::kFailure);
}
