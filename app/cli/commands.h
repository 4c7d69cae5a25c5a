#pragma once

#include "app/cli/options.h"
#include "core/model/capture_request.h"

namespace kvlens::cli {

void capture(const Options& options);
void analyze(const Options& options);
void calibrate(const Options& options);
void resolve(const Options& options);
void export_preset(const Options& options);
void bench(const Options& options);

}  // namespace kvlens::cli
