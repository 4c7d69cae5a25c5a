#include "tests/support/attend_case.h"

#include <cmath>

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
                              Backend& backend) {
  FittedCodecs fitted;
  for (const Side side : kSides) {
    const Codec& codec = codecs[side];
    if (!codec.is_lossy()) continue;
    Site site = site_of(layer, side);
    site.dtype = DType::float32;  // or decoding would round as attention does not
    fitted[side].emplace(codec, site,
                         fit_on_start(codec, layer, {}, side, layer.tokens(), backend));
  }
  return fitted;
}

/// One query's output by the definition.
std::vector<double> reference(const AttendCase& given, const TensorView& queries,
                              const BySide<Tensor>& decoded, int head, int64_t sequence) {
  const AttentionSpec& spec = given.shape.attention;
  const int kv_head = given.shape.kv_head_of(head);
  const int64_t end = given.lengths[sequence];
  const int64_t begin = spec.is_chunked && end > 0 ? end - 1 - (end - 1) % spec.window
                        : spec.window > 0          ? std::max<int64_t>(end - spec.window, 0)
                                                   : 0;
  const auto slot = [&](int64_t i) {
    return given.cache->slot(sequence, static_cast<int>(begin + i));
  };
  std::vector<double> scores(end - begin);
  for (int64_t i = 0; i < end - begin; ++i) {
    const int64_t token = slot(i);
    for (int c = 0; c < given.shape.dim.key; ++c)
      scores[i] += double{queries.at(head, sequence, c)} * decoded.key.at(kv_head, token, c);
    scores[i] *= spec.scale;
    if (spec.cap > 0) scores[i] = spec.cap * std::tanh(scores[i] / spec.cap);
  }
  std::vector<double> output(given.shape.dim.value);
  if (scores.empty()) return output;
  const double row_max = std::ranges::max(scores);
  double sum_exp = 0;
  for (double& score : scores) sum_exp += score = std::exp(score - row_max);
  for (int64_t i = 0; i < end - begin; ++i) {
    const int64_t token = slot(i);
    for (int c = 0; c < std::ssize(output); ++c)
      output[c] += scores[i] / sum_exp * decoded.value.at(kv_head, token, c);
  }
  return output;
}

}  // namespace

CodecPair::CodecPair(const char* preset) : BySide<Codec>(find_builtin(preset)->codecs) {}

AttendCase::AttendCase(Backend& backend, const CodecPair& codecs, const LayerShape& shape,
                       std::vector<int64_t> lengths, int page_tokens)
    : backend(backend), shape(shape), lengths(std::move(lengths)) {
  queries =
      random_normal(DType::bfloat16, {shape.heads, std::ssize(this->lengths), shape.dim.key}, 1);
  CapturedLayer sample;
  if (codecs.has_rope) sample.rope.key = plain_rope(shape.dim.key);
  for (const Side side : kSides) {
    sample.cache[side] = random_normal(DType::bfloat16, {shape.kv_heads, 64, shape.dim[side]}, 2);
    transform(sample.cache[side], [=](auto... element) { return with_means(side, element...); });
  }
  start(codecs_fitted_on(codecs, sample, backend), page_tokens);
  fill(with_means);
}

AttendCase::AttendCase(Backend& backend, const CodecPair& codecs, const LayerShape& shape,
                       const CapturedLayer& layer)
    : backend(backend), shape(shape) {
  const int64_t first = std::ssize(layer.query_positions) - kRealQueries;
  for (int64_t i = 0; i < kRealQueries; ++i)
    lengths.push_back(layer.query_positions[first + i] + 1);
  queries = random_normal(DType::bfloat16, {shape.heads, kRealQueries, shape.dim.key}, 0);
  transform(queries, [&](float, int64_t head, int64_t query, int64_t channel) {
    return layer.queries.at(head, first + query, channel);
  });
  start(codecs_fitted_on(codecs, layer, backend), kPageUnit);
  fill([&](Side side, float, auto... place) { return layer.cache[side].at(place...); });
}

void AttendCase::start(FittedCodecs codecs, int page_tokens) {
  groups_tokens_ = codecs.key && codecs.key->stages.groups_tokens;
  queries = backend.to_device(queries);
  outputs = backend.allocate(DType::float32, {shape.heads, std::ssize(lengths), shape.dim.value});
  cache.emplace(backend, shape, std::move(codecs), lengths, page_tokens);
  attention.emplace(*cache, queries, outputs);
}

void AttendCase::fill(const Source& source) {
  for (const Side side : kSides) {
    const Tensor random = random_normal(DType::bfloat16, cache->plain_extent(side), 3 + int(side));
    const Tensor plain = host_tensor(DType::bfloat16, random.extent);
    std::fill_n(plain.vector(0, 0), plain.bytes(), groups_tokens_ ? 0 : 0xFF);
    for (int64_t sequence = 0; sequence < std::ssize(lengths); ++sequence) {
      for (int token = 0; token < lengths[sequence]; ++token) {
        const int64_t slot = cache->slot(sequence, token);
        for (int64_t i = 0; i < int64_t{shape.kv_heads} * shape.dim[side]; ++i) {
          const int64_t head = i / shape.dim[side];
          const int64_t c = i % shape.dim[side];
          plain.set(head, slot, c, source(side, random.at(head, slot, c), head, token, c));
        }
      }
    }
    cache->store(side, backend.to_device(plain));
  }
}

Tensor AttendCase::copy_of_outputs() {
  Tensor copy = host_tensor(outputs.dtype, outputs.extent);
  backend.copy(outputs, copy);
  return copy;
}

double AttendCase::compare() {
  BySide<Tensor> decoded;
  for (const Side side : kSides) {
    const bool is_packed = cache->pool(side).dtype == DType::uint8 && attention->is_fused();
    decoded[side] =
        backend.allocate(is_packed ? DType::float32 : DType::bfloat16, cache->plain_extent(side));
    cache->restore(side, decoded[side]);
    decoded[side] = backend.to_host(decoded[side]);
  }
  const Tensor host_queries = backend.to_host(queries);
  const Tensor actual = copy_of_outputs();
  double worst = 0;
  for (int head = 0; head < shape.heads; ++head) {
    for (int64_t sequence = 0; sequence < std::ssize(lengths); ++sequence) {
      const std::vector<double> expected = reference(*this, host_queries, decoded, head, sequence);
      SquaredError sums;
      for (int c = 0; c < std::ssize(expected); ++c)
        sums += {std::pow(actual.at(head, sequence, c) - expected[c], 2), std::pow(expected[c], 2)};
      worst = std::isnan(sums.nmse()) ? INFINITY : std::max(worst, std::sqrt(sums.nmse()));
    }
  }
  return worst;
}

double AttendCase::run_and_compare() {
  const Tensor poison = host_tensor(outputs.dtype, outputs.extent);
  std::fill_n(poison.vector(0, 0), poison.bytes(), 0xFF);
  backend.copy(poison, outputs);
  attention->run();
  return compare();
}

}  // namespace kvlens::test
