// tests/bench/vllm_speed_fit.py fits the constants of these same formulas.

#include "core/deploy/engines/vllm/speed.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "core/deploy/engines/vllm/backend.h"
#include "core/deploy/engines/vllm/block_pool.h"
#include "core/deploy/engines/vllm/speed_constants.h"
#include "core/deploy/engines/vllm/vllm.h"

namespace kvlens::vllm {
namespace speed {
namespace {

constexpr double kSms = 132;
constexpr int kTileRows = 16;  ///< the query rows of a block in Triton's kernels
constexpr int64_t kDefaultChunk = 8192;
constexpr int64_t kLongestGraph = 512;  ///< in tokens; such prompts replay CUDA graphs

enum class Backend { flash, triton, turboquant };
constexpr std::array kBackendNames{"FLASH_ATTN", "TRITON_ATTN", "TURBOQUANT"};

/// The one that ran this dtype when it was measured.
Backend backend_of(std::string_view dtype) {
  if (dtype.starts_with("turboquant_")) return Backend::turboquant;
  return dtype.ends_with("_per_token_head") ? Backend::triton : Backend::flash;
}

double launch_time(std::string_view dtype) {
  const PromptConstants& each = speed_constants().prompt;
  if (dtype.starts_with("int4_")) return each.host_int4;
  return dtype.ends_with("_nc") ? each.host_rotated : each.host;
}

/// How much longer a GPU takes than the one that was measured.
struct Slowdown {
  double memory = 1;
  double compute = 1;
};

/// One layer's kernels. Times are in microseconds.
struct Kernel {
  const KernelConstants* constants;
  Backend backend;
  bool is_int4;
  double heads;
  double kv_heads;
  double window;  ///< 0 for full attention
  double launch;  ///< the CPU's time for the whole layer, where no CUDA graph covers it
  double reads;   ///< the layers that attend over its cache

  double held(double tokens) const { return window > 0 ? std::min(tokens, window) : tokens; }

  /// The blocks among which each row's tokens are divided.
  double splits(double rows) const {
    if (backend == Backend::flash) return std::clamp(std::floor(kSms / rows), 1.0, 64.0);
    if (backend == Backend::triton) return rows <= 128 ? 16 : 1;
    return 32;
  }

  double decode(double batch, double context, Slowdown slowdown) const {
    const DecodeConstants& each = constants->decode;
    // TurboQuant reads the cache again for each query head.
    const double rows = batch * (backend == Backend::turboquant ? heads : kv_heads);
    const double tokens = held(context);
    // INT4's kernel divides the whole context among its splits, and not only the window.
    const double run = std::min(tokens, (is_int4 ? context : tokens) / splits(rows));
    const double blocks = std::ceil(rows * std::nearbyint(tokens / run) / kSms);
    const GridConstants& grid =
        splits(rows) > 1 || backend == Backend::flash ? each.split : each.whole;
    const double walk = run * (std::ceil(blocks / grid.resident) * grid.wave + blocks * grid.block);
    const double stream = rows * tokens * each.stream *
                          (backend == Backend::flash ? slowdown.memory : slowdown.compute);

    double rest = each.fixed + batch * (heads * grid.query_head + kv_heads * each.kv_head);
    if (window > 0) rest += each.window + rows * tokens * each.window_token;
    // cuBLAS is slow to rotate 5 to 16 keys or queries in float32.
    for (const double vectors : {batch * heads, batch * kv_heads})
      rest += vectors > 4 && vectors <= 16 ? each.small_product : 0;
    return reads * (rest + std::max(walk * slowdown.compute, stream));
  }

  double prefill(double tokens, double chunk) const {
    const PrefillConstants& each = constants->prefill;
    const double group = heads / kv_heads;
    // Triton's tile holds only whole groups of query heads.
    const double padding =
        backend == Backend::triton ? kTileRows / (std::floor(kTileRows / group) * group) : 1;
    const double scores = (tokens - held(tokens) / 2) * held(tokens) * heads * padding;
    const double chunks = std::ceil(tokens / chunk);
    // TurboQuant dequantizes all earlier tokens again for each chunk.
    const double earlier = chunk * chunks * (chunks - 1) / 2 * kv_heads;
    return chunks * each.chunk + tokens * (heads * each.query_head + kv_heads * each.kv_head) +
           scores * (window > 0 ? each.window_score : each.score) + earlier * each.earlier_token;
  }
};

/// What a whole pass needs to know of a layer's kernels. Times are in microseconds, on this GPU.
struct LayerTimes {
  std::function<double(double batch, double context)> decode;
  std::function<double(double tokens, double chunk)> prefill;
  double launch;
};

/// One GPU's work. The CPU prepares a step while the GPU runs the one before, so the longer counts.
struct Model {
  BySlot<LayerTimes> layers{};
  Slowdown slowdown{};
  DenseWeights weights{};
  std::vector<int64_t> windows{};  ///< of each block table; 0 for full attention
  double chunk = 0;                ///< the tokens that a step of a prefill takes

  double decode_step(double batch, double context) const {
    const StepConstants& each = speed_constants().step;
    const auto parameters = static_cast<double>(weights.layer_parameters + weights.head_parameters);
    double gpu = each.fixed + parameters * (each.parameter * slowdown.memory +
                                            batch * each.product * slowdown.compute);
    for (const LayerTimes& layer : layers) gpu += each.layer + layer.decode(batch, context);
    double host = each.host + batch * each.host_sequence;
    // Once a window moves, each group of its layers has blocks to free.
    for (const int64_t window : windows) {
      if (window > 0 && static_cast<double>(window) < context)
        host += each.host_group + batch * each.host_sequence_group;
    }
    return std::max(gpu, host);
  }

  double prefill(double tokens) const {
    const PromptConstants& each = speed_constants().prompt;
    double math =
        tokens * static_cast<double>(weights.layer_parameters) * each.product * slowdown.compute;
    double traffic = 0;
    double host = 0;
    for (const LayerTimes& layer : layers) {
      math += layer.prefill(tokens, chunk);
      traffic += tokens * static_cast<double>(weights.hidden) * each.channel;
      host += std::ceil(tokens / chunk) * layer.launch;
    }
    return std::max(math + traffic * slowdown.memory, host);
  }
};

const GpuProfile& measured_gpu() {
  static const GpuProfile gpu = load_gpu_profile(speed_constants().gpu);
  return gpu;
}

/// Nothing for a GPU of another design, for which vLLM picks or compiles other kernels.
std::optional<Slowdown> slowdown_of(const GpuProfile& gpu) {
  const GpuProfile& measured = measured_gpu();
  const bool is_alike =
      gpu.compute_capability == measured.compute_capability || gpu.device == measured.device;
  if (!is_alike || !gpu.matrix_rates.contains(OperandType::none)) return std::nullopt;
  return Slowdown{measured.bandwidth / gpu.bandwidth,
                  measured.matrix_rate(OperandType::none) / gpu.matrix_rate(OperandType::none)};
}

/// Ends "vLLM's speed was not measured ..."; empty if this layer's kernels were.
std::string unmeasured_layer(const LayerPlan& layer, const std::string& dtype,
                             const Deployment& deployment) {
  const LayerShape& shape = layer.shape;
  const auto& kernels = speed_constants().kernels;
  if (shape.sparse) return "with sparse attention";
  if (shape.attention.is_chunked) return "with chunked attention";
  if (shape.mla) return "with MLA";
  if (std::ranges::none_of(kernels, [&](const auto& one) { return one.first.first == dtype; }))
    return "with " + dtype;
  if (shape.dim.key != shape.dim.value) return "with keys and values of different sizes";
  if (!kernels.contains({dtype, shape.dim.key}))
    return fmt::format("at head size {}", shape.dim.key);
  if (shape.heads > kTileRows * shape.kv_heads)
    return fmt::format("with more than {} query heads per KV head", kTileRows);
  const std::string backend = attention_backend(shape, layer.codecs_in_use(), deployment);
  if (backend != kBackendNames[static_cast<size_t>(backend_of(dtype))])
    return fmt::format("with {} on the backend {}", dtype, backend);
  return {};
}

/// Ends "vLLM's whole step was not measured ..."; empty if all of its kernels were.
std::string unmeasured_step(const SpeedJob& job) {
  const Plan& plan = job.served.plan;
  if (job.served.deployment.drafts) return "with multi-token prediction";
  if (!plan.is_hybrid && std::ssize(plan.layers) < plan.layer_count)
    return "with layers that have no cache of their own";
  if (!job.weights || plan.is_hybrid)
    return "with experts, recurrent layers, or quantized or unknown weights";
  return job.served.is_on("enforce-eager") == true ? "without CUDA graphs" : "";
}

/// Where the measured build ran other kernels than stock vLLM does.
std::optional<std::string> stock_note(std::string_view dtype) {
  if (dtype == "fp8")
    return "It was measured with FlashAttention 3; for FP8, vLLM defaults to version 4.";
  if (backend_of(dtype) != Backend::turboquant) return std::nullopt;
  return "Its prefill and skipped layers were measured with FlashAttention 3. With TurboQuant, "
         "vLLM uses version 2, so expect a slower prefill of long prompts.";
}

void add_whole_passes(const SpeedJob& job, const std::shared_ptr<Model>& model,
                      EngineSpeed& speed) {
  if (const std::string how = unmeasured_step(job); !how.empty())
    return speed.notes.push_back(
        fmt::format("vLLM's whole step and prefill were not measured {}.", how));
  const int gpus = job.served.deployment.gpus;
  const DenseWeights whole = job.weights.value_or(DenseWeights());
  model->weights = {whole.hidden, whole.layer_parameters / gpus, whole.head_parameters / gpus};
  model->chunk =
      static_cast<double>(job.served.count("max-num-batched-tokens").value_or(kDefaultChunk));
  speed.decode_step = [model](int batch, int64_t tokens) {
    return 1e-6 * model->decode_step(batch, static_cast<double>(tokens));
  };
  speed.prefill = [model](int64_t tokens) {
    return 1e-6 * model->prefill(static_cast<double>(tokens));
  };
  speed.shortest_prompt = kLongestGraph + 1;
  if (job.served.context <= kLongestGraph)
    speed.notes.push_back(
        fmt::format("Prompts of up to {} tokens were not measured.", kLongestGraph));
  if (gpus > 1)
    speed.notes.emplace_back("Communication between GPUs was not measured, and is left out.");
}

std::string other_gpu_note() {
  return fmt::format("vLLM's speed was not measured on this GPU, only on an {}.",
                     measured_gpu().title);
}

/// `subject` is such as "Times are".
std::string source_note(std::string_view subject, Slowdown slowdown) {
  const bool is_scaled = slowdown.memory != 1 || slowdown.compute != 1;
  return fmt::format("{} estimated from measurements of vLLM {} on an {}{}.", subject,
                     speed_constants().version, measured_gpu().title,
                     is_scaled ? ", and scaled to this GPU, on which nothing was measured" : "");
}

LayerTimes times_of(const LayerShape& shape, const std::string& dtype, Slowdown slowdown) {
  const Kernel kernel{&speed_constants().kernels.at({dtype, shape.dim.key}),
                      backend_of(dtype),
                      dtype.starts_with("int4_"),
                      static_cast<double>(shape.heads),
                      static_cast<double>(shape.kv_heads),
                      static_cast<double>(shape.attention.window),
                      launch_time(dtype),
                      1 + static_cast<double>(shape.readers.size())};
  return {[=](double batch, double context) { return kernel.decode(batch, context, slowdown); },
          [=](double tokens, double chunk) {
            return speed_constants().prompt.attention * kernel.prefill(tokens, chunk) *
                   slowdown.compute;
          },
          kernel.launch};
}

EngineSpeed estimate(const SpeedJob& job) {
  const std::optional<Slowdown> slowdown = slowdown_of(job.served.deployment.gpu);
  if (!slowdown) return {.notes = {other_gpu_note()}};
  const auto model = std::make_shared<Model>(Model{.slowdown = *slowdown});
  const std::string_view setting = job.served.setting;
  for (const LayerPlan& layer : job.served.plan.layers) {
    const std::string dtype(layer.is_coded() ? setting : "auto");
    if (const std::string how = unmeasured_layer(layer, dtype, job.served.deployment); !how.empty())
      return {.notes = {fmt::format("vLLM's speed was not measured {}.", how)}};
    model->layers.push_back(times_of(layer.shape, dtype, *slowdown));
  }
  for (const BlockPool::Groups& groups : block_pool(job.served).attention)
    model->windows.insert(model->windows.end(), groups.count, groups.window);

  EngineSpeed speed;
  speed.attention = [model](CacheSlot slot, int batch, int64_t tokens) {
    return 1e-6 * model->layers[slot].decode(batch, static_cast<double>(tokens));
  };
  speed.notes.push_back(source_note("Times are", *slowdown));
  if (const std::optional<std::string> note = stock_note(setting)) speed.notes.push_back(*note);
  add_whole_passes(job, model, speed);
  return speed;
}

}  // namespace
}  // namespace speed

EngineSpeed passes_around(const SpeedJob& job, std::span<const int64_t> windows) {
  using namespace speed;
  const std::optional<Slowdown> slowdown = slowdown_of(job.served.deployment.gpu);
  if (!slowdown) return {.notes = {other_gpu_note()}};
  const auto model = std::make_shared<Model>(
      Model{.slowdown = *slowdown, .windows = {windows.begin(), windows.end()}});
  for (const CacheSlot slot : job.served.plan.layers.indices()) {
    const auto time = [slot, own = job.own_kernels](double batch, double tokens, double fresh) {
      return 1e6 * own(slot, static_cast<int>(batch), static_cast<int64_t>(tokens),
                       static_cast<int64_t>(fresh));
    };
    model->layers.push_back({[=](double batch, double context) { return time(batch, context, 1); },
                             [=](double tokens, double) { return time(1, tokens, tokens); },
                             launch_time("auto")});
    // A long prefill runs in FlashAttention, over the decoded cache.
    const LayerShape& shape = job.served.plan.layers[slot].shape;
    if (speed_constants().kernels.contains({"auto", shape.dim.key}))
      model->layers[slot].prefill = times_of(shape, "auto", *slowdown).prefill;
  }
  EngineSpeed passes;
  add_whole_passes(job, model, passes);
  if (passes.decode_step)
    passes.notes.insert(passes.notes.begin(), source_note("The rest of a pass is", *slowdown));
  return passes;
}

const SpeedModel kSpeed{speed::estimate};

}  // namespace kvlens::vllm
