#include "core/workbench/parts/job_folder.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <sstream>

#include "core/base/files.h"
#include "core/base/process.h"
#include "core/base/text.h"
#include "core/workbench/parts/part_file.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

constexpr const char* kVisibleGpus = "CUDA_VISIBLE_DEVICES";

/// As that variable names them. Through `env`, a machine without the driver is only a failed call.
std::vector<std::string> visible_gpus() {
  std::string listed;
  if (const char* chosen = std::getenv(kVisibleGpus)) {
    listed = replace_all(chosen, ",", " ");
  } else if (const ProcessResult found = run_process(
                 {"env", "nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"}, [] {});
             found.succeeded) {
    listed = found.output;
  }
  std::istringstream words(listed);
  return {std::istream_iterator<std::string>(words), {}};
}

}  // namespace

fs::path folder_for(const fs::path& output) { return fs::path(output).replace_extension(".parts"); }

fs::path part_file_in(const fs::path& folder, int index) {
  return folder / fmt::format("{}{}", index + 1, kPartEnding);
}

bool holds_parts(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored))
    return fs::exists(path / kJobFile, ignored) || !part_files({path}).empty();
  try {
    return fs::is_regular_file(path, ignored) && part_kind().matches(path);
  } catch (const InputError&) {
    return ending_of(path) == kPartEnding;  // opening it will say what is wrong
  }
}

Paths part_files(const Paths& paths) {
  Paths files;
  for (const fs::path& path : paths) {
    if (std::error_code ignored; !fs::is_directory(path, ignored)) {
      files.push_back(path);
      continue;
    }
    const auto first = std::ssize(files);
    for (const fs::directory_entry& file : fs::directory_iterator(path)) {
      if (ending_of(file) == kPartEnding) files.push_back(file);
    }
    std::sort(files.begin() + first, files.end());
  }
  return files;
}

std::vector<std::string> part_ranges(std::span<const int> indices) {
  std::vector<int> numbers(indices.begin(), indices.end());
  for (int& number : numbers) ++number;
  return as_ranges(numbers);
}

std::string part_list(std::span<const int> indices) {
  return fmt::format("{} {}", indices.size() == 1 ? "part" : "parts", joined(part_ranges(indices)));
}

std::vector<int> set_up_folder(const fs::path& folder, const Job& job) {
  if (std::error_code failure; fs::create_directory(folder, failure), failure)
    throw InputError("{}: cannot make this folder: {}", folder.string(), failure.message());
  std::vector<int> missing = indices_below<int>(job.parts);
  for (const fs::path& file : part_files({folder})) {
    const JobPart part = read_part_label(file);
    if (const auto difference = difference_from(job, part.job)) {
      throw InputError("{} is of an earlier job, with {}. Remove {}, or choose another output",
                       file.string(), *difference, folder.string());
    }
    std::erase(missing, part.index);
  }
  write_job({folder / kJobFile, job_kind()}, job);
  return missing;
}

void run_parts_here(const fs::path& folder, std::span<const int> indices,
                    const PartProgram& program, const Progress& progress) {
  std::vector<std::string> gpus =
      program.device == "cpu" ? std::vector<std::string>() : visible_gpus();
  if (gpus.empty()) gpus.emplace_back();
  std::vector<ProcessResult> results(indices.size());
  std::atomic<size_t> next = 0;
  std::atomic<int64_t> done = 0;
  std::stop_source stop;
  const auto work = [&](const std::string& gpu) {
    std::vector<std::string> variables;
    if (!gpu.empty()) variables.push_back(fmt::format("{}={}", kVisibleGpus, gpu));
    for (size_t i = 0; (i = next++) < indices.size(); ++done) {
      results[i] = run_process(
          {program.path, "run-part", "--device", program.device, fs::absolute(folder),
           std::to_string(indices[i] + 1)},
          [&] { Progress{.stop = stop.get_token()}.step({}); }, {}, variables);
    }
  };
  std::vector<std::future<void>> workers;
  workers.reserve(gpus.size());
  for (const std::string& gpu : gpus) workers.push_back(std::async(std::launch::async, work, gpu));
  try {
    for (std::future<void>& worker : workers) {
      while (worker.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready)
        progress.step("Running the parts", done, std::ssize(indices));
      worker.get();
    }
  } catch (const std::exception&) {
    stop.request_stop();
    throw;
  }

  std::vector<int> failed;
  for (size_t i = 0; i < indices.size(); ++i) {
    if (!results[i].succeeded) failed.push_back(indices[i]);
  }
  if (failed.empty()) return;
  const std::string_view said =
      trimmed(std::ranges::find(results, false, &ProcessResult::succeeded)->output);
  throw std::runtime_error(fmt::format(
      "{} failed. The others are kept in {}, and the same command does only what is missing. Part "
      "{} {}",
      part_list(failed), folder.string(), failed.front() + 1,
      said.empty() ? "was ended by a signal, perhaps for lack of memory."
                   : fmt::format("said:\n{}", said)));
}

}  // namespace kvlens
