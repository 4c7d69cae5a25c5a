#pragma once

#include "app/exit_codes.h"

namespace kvlens::cli {

/// Gives the exit code, unless the command throws.
int parse_and_run(int argc, char** argv);

}  // namespace kvlens::cli
