#include "app/window/state/deployment_changes.h"

#include <fmt/core.h>

#include <utility>

#include "core/base/text.h"
#include "core/deploy/cost/estimate.h"
#include "core/deploy/engines/registry.h"
#include "core/workbench/display/format.h"

namespace kvlens {

DeploymentChoice with_server(DeploymentChoice choice, const ServerSetup& server) {
  if (server.sizes.context) choice.sizes.context.reset();
  if (server.sizes.batch) choice.sizes.batch.reset();
  if (server.sizes.gpus) choice.sizes.gpus.reset();
  if (server.sizes.utilization) choice.sizes.utilization.reset();
  if (choice.engine != find_engine(server.engine)) choice.engine.reset();
  choice.server = server;
  return choice;
}

std::vector<std::string> drop_unsuited(DeploymentChoice& choice, const ModelShape& before,
                                       const ModelShape& now) {
  if (before.name == now.name && before.layers == now.layers) return {};
  std::vector<std::string> notes;
  if (const std::optional<int64_t> bytes = std::exchange(choice.weight_bytes, std::nullopt)) {
    notes.push_back(fmt::format("The weights' size is read again, as {} was typed for {}.",
                                byte_size(*bytes), before.name));
  }
  if (const int64_t context = choice.sizes.context.value_or(0); context > now.context) {
    choice.sizes.context.reset();
    notes.push_back(fmt::format("The context of {} tokens was reset, as this model's limit is {}.",
                                length_text(context), length_text(now.context)));
  }
  if (const int gpus = choice.sizes.gpus.value_or(1);
      !can_split(now, gpus, choice.engine.value_or(nullptr),
                 choice.server.value_or(ServerSetup()).flags)) {
    choice.sizes.gpus.reset();
    notes.push_back(fmt::format(
        "The number of GPUs was reset, as this model's heads cannot be split over {}.", gpus));
  }
  if (choice.drafts && now.non_cache.value_or(NonCacheMemory()).draft_layers == 0) {
    choice.drafts = false;
    notes.emplace_back("Multi-token prediction is off, as this model has no layers for it.");
  }
  return notes;
}

bool seems_to_serve(const ServerSetup& server, const ModelShape& shape) {
  std::string own = lower_case(shape.name.substr(shape.name.rfind('/') + 1));
  own.resize(std::min(own.find(':'), own.size()));  // a server may leave out the tag
  return server.model.empty() || lower_case(server.model).find(own) != std::string::npos;
}

}  // namespace kvlens
