#include "tests/support/attend_case.h"

#include <cmath>
#include <numeric>
#include <random>

#include "core/measure/calibration/calibrate.h"
#include "core/plan/preset/preset_library.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

constexpr int64_t kRealQueries = 4;

float with_means(Side /*side*/, float value, int64_t head, int64_t token, int64_t channel) {
  return token == 0 ? value / 4 : value + std::sin(static_cast<float>(3 * head + channel));
}

FittedCodecs codecs_fitted_on(const CodecPair& codecs, const CapturedLayer& layer,
                              const AttentionSpec& spec, Backend& backend) {
  std::mt19937 generator(4);
  FittedCodecs fitted;
  for (const Side side : kSides) {
    const Codec& codec = codecs[side];
    if (!codec.is_lossy()) continue;
    Site site = site_of(layer, side);
    site.dtype = DType::float32;  // or decoding would round as attention does not
    const FitTask task = task_on_start(codec, layer, spec, side, layer.tokens(), backend);
    Fit fit = fit_codec(codec, task.site, task.samples);
    if (!layer.queries) {
      for (float& weight : fit.group_weight)
        weight = std::ldexp(1.0F, static_cast<int>(generator() % 12));
    }
    fitted[side].emplace(codec, site, fit);
  }
  return fitted;
}

Tensor poisoned(const TensorView& like) {
  Tensor tensor = host_tensor(like.dtype, like.extent);
  std::fill_n(tensor.vector(0, 0), tensor.bytes(), 0xFF);
  return tensor;
}

void copy_token(const Tensor& from, int64_t from_token, const Tensor& to, int64_t to_token) {
  for (int64_t head = 0; head < from.extent.heads; ++head)
    std::copy_n(from.vector(head, from_token), from.extent.dim * size_of(from.dtype),
                to.vector(head, to_token));
}

}  // namespace

CodecPair::CodecPair(const char* preset) : BySide<Codec>(find_builtin(preset)->codecs) {}

AttendCase::AttendCase(Backend& backend, const CodecPair& codecs, const LayerShape& shape,
                       std::vector<int64_t> lengths, AttendOptions options)
    : backend(backend), shape(shape), lengths(std::move(lengths)), options(std::move(options)) {
  this->options.new_tokens.resize(this->lengths.size(), 1);
  queries = random_normal(this->options.queries.value_or(this->options.dtype),
                          {shape.heads, rows(), shape.query_dim()}, 1);
  CapturedLayer sample;
  sample.rope[shape.rotated_side()] =
      codecs.rope.value_or(plain_rope(shape.dim[shape.rotated_side()]));
  for (const Side side : kSides) {
    sample.cache[side] = random_normal(DType::bfloat16, {shape.kv_heads, 300, shape.dim[side]}, 2);
    transform(sample.cache[side], [=](auto... element) { return with_means(side, element...); });
  }
  start(codecs_fitted_on(codecs, sample, {}, backend));
  fill(with_means);
}

AttendCase::AttendCase(Backend& backend, const CodecPair& codecs, const LayerShape& shape,
                       const CapturedLayer& layer, AttendOptions options)
    : backend(backend), shape(shape), options(std::move(options)) {
  const int64_t first = std::ssize(layer.query_positions) - kRealQueries;
  for (int64_t i = 0; i < kRealQueries; ++i)
    lengths.push_back(layer.query_positions[first + i] + 1);
  this->options.new_tokens.resize(kRealQueries, 1);
  queries = random_normal(this->options.dtype, {shape.heads, kRealQueries, shape.dim.key}, 0);
  transform(queries, [&](float, int64_t head, int64_t query, int64_t channel) {
    return layer.queries.at(head, first + query, channel);
  });
  start(codecs_fitted_on(codecs, layer, shape.attention, backend));
  fill([&](Side side, float, auto... place) { return layer.cache[side].at(place...); });
}

int64_t AttendCase::rows() const {
  return std::reduce(options.new_tokens.begin(), options.new_tokens.end(), options.padding);
}

void AttendCase::start(FittedCodecs codecs) {
  options.max_new_tokens = std::max(options.max_new_tokens, std::ranges::max(options.new_tokens));
  queries = backend.to_device(queries);
  outputs =
      backend.allocate(DType::float32, {shape.heads, rows(), shape.dim[shape.attended_side()]});
  for (int head = 0; shape.has_sinks && head < shape.heads; ++head)
    sinks.push_back(static_cast<float>(head % 7));
  if (shape.has_sinks) device_sinks_ = backend.to_device(vector_of(sinks));
  cache.emplace(backend, shape, std::move(codecs), lengths, options);
  cache->schedule(lengths, options.new_tokens);
  attention.emplace(*cache, queries, outputs, static_cast<const float*>(device_sinks_.data));
}

/// As the manual defines `keep`.
bool AttendCase::is_exact(int64_t token, int64_t position) const {
  const Keep& keep = options.keep;
  const int64_t end_of_group = (token / keep.group + 1) * keep.group;
  return token < keep.first || end_of_group > position + 1 - keep.last;
}

void AttendCase::fill(const Source& source) {
  for (const Side side : kSides) {
    const Tensor random = random_normal(DType::bfloat16, cache->plain_extent(side), 3 + int(side));
    const Tensor& own = plain[side] = host_tensor(options.dtype, random.extent);
    std::fill_n(own.vector(0, 0), own.bytes(), cache->view().can_append() ? 0xFF : 0);
    const Tensor exact = cache->exact_pool(side) ? poisoned(cache->exact_pool(side)) : Tensor();
    for (int sequence = 0; sequence < std::ssize(lengths); ++sequence) {
      for (int token = 0; token < lengths[sequence]; ++token) {
        const int64_t slot = cache->slot(sequence, token);
        for (int64_t i = 0; i < int64_t{shape.kv_heads} * shape.dim[side]; ++i) {
          const int64_t head = i / shape.dim[side];
          const int64_t c = i % shape.dim[side];
          own.set(head, slot, c, source(side, random.at(head, slot, c), head, token, c));
        }
        if (exact && is_exact(token, lengths[sequence] - options.new_tokens[sequence]))
          copy_token(own, slot, exact, cache->exact_slot(sequence, token));
      }
    }
    cache->store(side, backend.to_device(own));
    if (exact) backend.copy(exact, cache->exact_pool(side));
  }
}

void AttendCase::wipe() {
  for (const Side side : kSides) {
    for (const Tensor& pool : {cache->pool(side), cache->exact_pool(side)}) {
      if (pool) backend.copy(poisoned(pool), pool);
    }
  }
}

BySide<Tensor> AttendCase::schedule(std::vector<int64_t> new_lengths, std::vector<int> new_tokens) {
  lengths = std::move(new_lengths);
  options.new_tokens = std::move(new_tokens);
  cache->schedule(lengths, options.new_tokens);
  BySide<Tensor> tokens;
  for (const Side side : kSides) {
    const Tensor own =
        random_normal(options.dtype, {shape.kv_heads, queries.extent.tokens, shape.dim[side]}, 5);
    for (int sequence = 0, row = 0; sequence < std::ssize(lengths); ++sequence) {
      for (int left = options.new_tokens[sequence]; left > 0; --left, ++row) {
        if (const auto token = static_cast<int>(lengths[sequence] - left); token >= 0)
          copy_token(plain[side], cache->slot(sequence, token), own, row);
      }
    }
    tokens[side] = backend.to_device(own);
  }
  return tokens;
}

Tensor AttendCase::copy_of_outputs() {
  Tensor copy = host_tensor(outputs.dtype, outputs.extent);
  backend.copy(outputs, copy);
  return copy;
}

/// One query's output by the definition.
std::vector<double> AttendCase::reference(const TensorView& host_queries,
                                          const BySide<Tensor>& decoded, int head, int row,
                                          int sequence, int64_t position) const {
  const AttentionSpec& spec = shape.attention;
  std::vector<double> output(shape.dim[shape.attended_side()]);
  if (position < 0) return output;
  const int64_t begin = spec.is_chunked   ? position - position % spec.window
                        : spec.window > 0 ? std::max<int64_t>(position + 1 - spec.window, 0)
                                          : 0;
  const auto vector_of = [&](Side side, int64_t i) {
    const Tensor& from = is_exact(begin + i, position) ? plain[side] : decoded[side];
    return [&from, kv_head = shape.kv_head_of(head),
            slot = cache->slot(sequence, static_cast<int>(begin + i))](int c) {
      return double{from.at(kv_head, slot, c)};
    };
  };
  std::vector<double> scores(position + 1 - begin);
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    const auto key = vector_of(Side::key, i);
    const auto value = vector_of(Side::value, i);
    for (int c = 0; c < shape.query_dim(); ++c)
      scores[i] +=
          host_queries.at(head, row, c) * (c < shape.dim.key ? key(c) : value(c - shape.dim.key));
    scores[i] *= spec.scale;
    if (spec.cap > 0) scores[i] = spec.cap * std::tanh(scores[i] / spec.cap);
  }
  const double row_max = std::ranges::max(scores);
  double sum_exp = sinks.empty() ? 0 : std::exp(sinks[head] - row_max);
  for (double& score : scores) sum_exp += score = std::exp(score - row_max);
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    const auto mixed = vector_of(shape.attended_side(), i);
    for (int c = 0; c < std::ssize(output); ++c) output[c] += scores[i] / sum_exp * mixed(c);
  }
  return output;
}

double AttendCase::compare() {
  BySide<Tensor> decoded;
  for (const Side side : kSides) {
    const bool is_packed = cache->pool(side).dtype == DType::uint8 && attention->is_fused();
    decoded[side] =
        backend.allocate(is_packed ? DType::float32 : options.dtype, cache->plain_extent(side));
    cache->restore(side, decoded[side]);
    decoded[side] = backend.to_host(decoded[side]);
  }
  std::vector<std::pair<int, int64_t>> places;  // each row's sequence and position
  for (int sequence = 0; sequence < std::ssize(lengths); ++sequence) {
    for (int left = options.new_tokens[sequence]; left > 0; --left)
      places.emplace_back(sequence, lengths[sequence] - left);
  }
  places.resize(outputs.extent.tokens, {0, -1});

  const Tensor host_queries = backend.to_host(queries);
  const Tensor actual = copy_of_outputs();
  double worst = 0;
  for (int head = 0; head < shape.heads; ++head) {
    for (int row = 0; row < std::ssize(places); ++row) {
      const std::vector<double> expected =
          reference(host_queries, decoded, head, row, places[row].first, places[row].second);
      SquaredError sums;
      for (int c = 0; c < std::ssize(expected); ++c)
        sums += {std::pow(actual.at(head, row, c) - expected[c], 2), std::pow(expected[c], 2)};
      const double error = sums.error == 0 ? 0 : std::sqrt(sums.error / sums.energy);
      worst = std::isnan(error) ? INFINITY : std::max(worst, error);
    }
  }
  return worst;
}

double AttendCase::run_and_compare() {
  backend.copy(poisoned(outputs), outputs);
  attention->run();
  return compare();
}

}  // namespace kvlens::test
