#pragma once

// The options that several commands share. Each function adds its own to a command.

#include <CLI/CLI.hpp>

#include "app/cli/options.h"
#include "app/deployment_flags.h"

namespace kvlens::cli {

template <typename Value, typename Field>
void add_choice(CLI::App& command, const char* flag, const std::map<std::string, Value>& choices,
                Field& field, const char* help) {
  command
      .add_option_function<std::string>(
          flag, [&field, choices](const std::string& name) { field = choices.at(name); }, help)
      ->check(CLI::IsMember(choices));
}

CLI::Option* add_presets(CLI::App& command, Options& options, bool several);
void add_model(CLI::App& command, Options& options);
/// With no `tokens_help`, the command takes no count of tokens and no token ids.
void add_model_and_text(CLI::App& command, Options& options, const char* tokens_help);
void add_score(CLI::App& command, Options& options);
void add_engine_options(CLI::App& command, Options& options);
CLI::App& add_budget(CLI::App& command, Options& options);
void add_needle_grid(CLI::App& command, Options& options);
void add_candidates_and_pins(CLI::App& command, Options& options);
void add_queries(CLI::App& command, Options& options);
void add_dtype(CLI::App& command, Options& options, const char* help);
/// `--shard` and `--parts`, with `-o` if the command has none. Call it last.
void add_splitting(CLI::App& command, Options& options);
void add_verdict(CLI::App& command, Options& options);

}  // namespace kvlens::cli
