#include "core/runtime/backend/cpu/cpu_backend.h"

#include <fmt/core.h>
#include <hwy/targets.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>

#include "core/base/parallel.h"
#include "core/runtime/backend/by_codec.h"
#include "core/runtime/backend/cpu/kernels.h"
#include "core/runtime/backend/cpu/staged_kernels.h"

namespace kvlens {
namespace {

constexpr int64_t kTokensPerSlice = 128;

/// Cuts a tensor into pieces of work whose bounds do not depend on the number of threads.
class Slices {
 public:
  explicit Slices(Extent extent) : extent_(extent) {}

  int64_t per_head() const { return ceil_div(extent_.tokens, kTokensPerSlice); }
  int64_t count() const { return extent_.heads * per_head(); }
  cpu::Slice operator[](int64_t index) const {
    const int64_t begin = index % per_head() * kTokensPerSlice;
    return {index / per_head(), {begin, std::min(begin + kTokensPerSlice, extent_.tokens)}};
  }

 private:
  Extent extent_;
};

class CpuBackend final : public Backend {
 public:
  Device device() const override { return Device::cpu; }

  std::string device_name() const override {
    const int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
    return fmt::format("CPU ({} thread{}, {})", thread_count(), thread_count() == 1 ? "" : "s",
                       hwy::TargetName(targets & -targets));
  }

  int64_t memory_at_hand() const override {
    auto most = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    // A container's limit is at the root of the groups. Slurm's and systemd's are further down.
    std::string own;
    std::ifstream("/proc/self/cgroup") >> own;
    for (std::filesystem::path group = own.starts_with("0::/") ? own.substr(4) : "";;
         group = group.parent_path()) {
      if (uint64_t allowed = 0; std::ifstream("/sys/fs/cgroup" / group / "memory.max") >> allowed)
        most = std::min(most, allowed);
      if (!group.has_relative_path()) break;
    }
    for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
      if (rlimit limit{}; getrlimit(resource, &limit) == 0) most = std::min(most, limit.rlim_cur);
    }
    return static_cast<int64_t>(most / 2);  // others need some too
  }

  Tensor allocate(DType dtype, Extent extent) override { return host_tensor(dtype, extent); }

  void copy(const TensorView& from, const TensorView& to) override {
    check_copy(from, to);
    copy_on_all_cores(from.vector(0, 0), from.bytes(), to.vector(0, 0));
  }

  bool has_fused_kernels(const FittedCodec& codec) const override { return cpu::supports(codec); }

  void load(const FittedCodec& codec) override { folded(&codec, false); }

  void encode(const FittedCodec& codec, const TensorView& from, const TensorView& to) override {
    check_operands(codec, from, to);
    if (!has_fused_kernels(codec)) return cpu::staged_encode(codec, from, to);
    const Slices slices(from.extent);
    parallel_for(slices.count(), [&](int64_t i) { cpu::encode(codec, from, to, slices[i]); });
  }

  void decode(const FittedCodec& codec, const TensorView& from, const TensorView& to) override {
    check_operands(codec, to, from);
    if (!has_fused_kernels(codec)) return cpu::staged_decode(codec, from, to);
    const Slices slices(from.extent);
    parallel_for(slices.count(), [&](int64_t i) { cpu::decode(codec, from, to, slices[i]); });
  }

  std::vector<HeadSums> sweep(const FittedCodec& codec, std::span<const TensorView> tensors,
                              TokenRange quantized) override {
    check_operands(codec, tensors);
    if (!has_fused_kernels(codec)) {
      std::vector<HeadSums> heads;
      for (const TensorView& tensor : tensors)
        std::ranges::move(cpu::staged_sweep(codec, tensor, quantized), std::back_inserter(heads));
      return heads;
    }
    const Slices slices(tensors.front().extent);
    std::vector<HeadSums> parts(tensors.size() * slices.count());
    parallel_for(std::ssize(parts), [&](int64_t i) {
      parts[i] =
          cpu::sweep(codec, tensors[i / slices.count()], slices[i % slices.count()], quantized);
    });
    std::vector<HeadSums> heads(parts.size() / slices.per_head());
    for (size_t i = 0; i < parts.size(); ++i) heads[i / slices.per_head()] += parts[i];
    return heads;
  }

  std::vector<HeadSums> compare(const TensorView& exact, const TensorView& decoded,
                                TokenRange quantized) override {
    check_operands(exact, decoded);
    return cpu::compare(exact, decoded, quantized);
  }

  std::vector<QueryError> attention_error(const AttentionProblem& problem) override {
    check_operands(problem);
    std::vector<QueryError> results(problem.queries.extent.heads * problem.queries.extent.tokens);
    const int64_t kv_heads = problem.keys.extent.heads;
    const int64_t rows_per_call = cpu::attention_rows_per_call();
    const int64_t calls = ceil_div(std::ssize(results) / kv_heads, rows_per_call);
    parallel_for(kv_heads * calls, [&](int64_t i) {
      cpu::attention_error(problem, i / calls, i % calls * rows_per_call, results);
    });
    return results;
  }

  void append(const AppendStep& step) override {
    check_operands(step);
    cpu::append(step);
  }

  void gather(const AppendStep& step) override {
    check_operands(step);
    cpu::gather(step);
  }

  std::optional<int64_t> attend_scratch_bytes(const AttendStep& step) const override {
    return cpu::attend_scratch_bytes(step);
  }

  void attend(const AttendStep& step, const TensorView& scratch) override {
    check_operands(step, scratch);
    const auto of = [&](Side side) {
      return folded(step.cache.codecs[side], side == step.attended_side());
    };
    cpu::attend(step, {of(Side::key), of(Side::value)}, scratch.data);
  }

  double time(const std::function<void()>& work, Traffic /*traffic*/) override {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  const FoldedTrellis* folded(const FittedCodec* codec, bool is_mixed) {
    if (codec == nullptr || codec->staged_only || !FoldedTrellis::supports(*codec, is_mixed))
      return nullptr;
    return &folded_.of(codec->tables, [&] { return FoldedTrellis(*codec); });
  }

  ByCodec<FoldedTrellis> folded_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend() { return std::make_unique<CpuBackend>(); }

}  // namespace kvlens
