#include <cmath>
#include <random>

#include "tests/backend/backend_fixture.h"

namespace kvlens::test {
namespace {

struct Case {
  int heads = 6;
  int kv_heads = 2;
  int64_t tokens = 150;
  int64_t queries = 13;
  BySide<int> dim{64, 64};
  AttentionSpec spec{0.125F};
  Keep keep{};
  bool sinks = false;
  const char* codec_name = "lloyd3_nc";
  float key_bias = 0;
  int64_t key_group = 1;
  Arithmetic arithmetic{};
  bool is_bfloat16 = false;  ///< throughout, which has kernels of its own
  bool is_latent = false;
};

/// The definition, one query at a time, in double.
QueryError reference(const AttentionProblem& problem, int64_t head, int64_t query) {
  const int64_t kv_head = head / (problem.queries.extent.heads / problem.keys.extent.heads);
  const int64_t position = problem.positions[query];
  const int64_t first = problem.spec.is_chunked ? position - position % problem.spec.window
                        : problem.spec.window > 0
                            ? std::max<int64_t>(0, position - problem.spec.window + 1)
                            : 0;
  struct Pass {
    std::vector<double> log_weights;
    std::vector<double> output;
    std::vector<double> scores{};
  };
  const auto attend = [&](bool lossy) {
    const auto read = [&](Side side, int64_t token) {
      const Keep keep = problem.keep[side];
      const double groups = std::floor(static_cast<double>(position + 1 - keep.last) /
                                       static_cast<double>(keep.group));
      return lossy && token >= keep.first && token < keep.group * static_cast<int64_t>(groups)
                 ? problem.decoded(side)
                 : problem.exact(side);
    };
    const TensorView& queries = lossy && problem.rounded_queries.data != nullptr
                                    ? problem.rounded_queries
                                    : problem.queries;
    Pass pass{{}, std::vector<double>(problem.exact(problem.attended_side()).extent.dim)};
    for (int64_t token = first; token <= position; ++token) {
      double score = 0;
      for (int64_t c = 0; c < queries.extent.dim; ++c) {
        const int64_t key_dim = problem.keys.extent.dim;
        score += double{queries.at(head, query, c)} * problem.spec.scale *
                 (c < key_dim ? read(Side::key, token).at(kv_head, token, c)
                              : read(Side::value, token).at(kv_head, token, c - key_dim));
      }
      pass.log_weights.push_back(
          problem.spec.cap > 0 ? problem.spec.cap * std::tanh(score / problem.spec.cap) : score);
    }
    pass.scores = pass.log_weights;
    if (!problem.sinks.empty()) pass.log_weights.push_back(problem.sinks[head]);
    const double top = std::ranges::max(pass.log_weights);
    double total = 0;
    for (const double score : pass.log_weights) total += std::exp(score - top);
    for (double& score : pass.log_weights) score -= top + std::log(total);
    for (int64_t token = first; token <= position; ++token) {
      const TensorView values = read(problem.attended_side(), token);
      double weight = std::exp(pass.log_weights[token - first]);
      if (lossy && problem.probabilities.is_lossy()) {
        const double largest = std::exp(std::ranges::max(pass.scores) - top) / total;
        weight =
            problem.probabilities.rounded(static_cast<float>(weight), static_cast<float>(largest));
      }
      for (int64_t c = 0; c < values.extent.dim; ++c)
        pass.output[c] += weight * values.at(kv_head, token, c);
    }
    return pass;
  };
  const Pass exact = attend(false);
  const Pass lossy = attend(true);
  QueryError result;
  result.first_weight = first == 0 ? std::exp(exact.log_weights[0]) : 0;
  for (size_t i = 0; i < exact.scores.size(); ++i) {
    const double shift = lossy.scores[i] - exact.scores[i];
    result.logits += {exact.scores[i] * exact.scores[i], exact.scores[i] * shift, shift * shift, 1};
  }
  for (size_t i = 0; i < exact.log_weights.size(); ++i) {
    result.kl += std::exp(exact.log_weights[i]) * (exact.log_weights[i] - lossy.log_weights[i]);
  }
  for (size_t c = 0; c < exact.output.size(); ++c) {
    result.output += {std::pow(lossy.output[c] - exact.output[c], 2), std::pow(exact.output[c], 2)};
  }
  return result;
}

class Attention : public BackendTest {
 protected:
  /// Compares the last `checked` queries of each head, and returns their summed errors.
  QueryError check(const Case& given, int64_t checked = 64) {
    std::vector<Tensor> host{
        random_normal(
            given.is_bfloat16 ? DType::bfloat16 : DType::float16,
            {given.heads, given.queries, given.dim.key + (given.is_latent ? given.dim.value : 0)},
            1),
        random_normal(DType::bfloat16, {given.kv_heads, given.tokens, given.dim.key}, 2),
        random_normal(given.is_bfloat16 ? DType::bfloat16 : DType::float32,
                      {given.kv_heads, given.tokens, given.dim.value}, 3)};
    transform(host[1], [&](float value, auto...) { return value + given.key_bias; });
    host.push_back(round_trip({codec(given.codec_name), given.dim.key}, host[1]));
    host.push_back(round_trip({codec(given.codec_name), given.dim.value}, host[2]));
    host.push_back(random_normal(DType::float32, host[0].extent, 0));
    transform(host[5], [&](float, auto... place) {
      return given.arithmetic.queries.rounded(host[0].at(place...), 4);
    });
    std::mt19937 generator(4);
    std::vector<int64_t> positions{0};
    while (std::ssize(positions) + 1 < given.queries) {
      positions.push_back(static_cast<int64_t>(generator()) % given.tokens);
    }
    positions.push_back(given.tokens - 1);
    std::vector<float> sinks;
    for (int head = 0; given.sinks && head < given.heads; ++head)
      sinks.push_back(static_cast<float>(head));

    const auto problem_on = [&](const std::vector<Tensor>& t) {
      return AttentionProblem{t[0],
                              t[1],
                              t[2],
                              t[3],
                              t[4],
                              positions,
                              sinks,
                              given.spec,
                              {{given.keep.first, given.keep.last, given.key_group}, given.keep},
                              given.arithmetic.queries.is_lossy() ? TensorView(t[5]) : TensorView(),
                              given.arithmetic.probabilities,
                              given.is_latent};
    };
    std::vector<Tensor> resident = host;
    for (Tensor& tensor : resident) tensor = backend->to_device(tensor);
    const std::vector<QueryError> results = backend->attention_error(problem_on(resident));

    QueryError total;
    for (int64_t head = 0; head < given.heads; ++head) {
      for (int64_t query = std::max<int64_t>(0, given.queries - checked); query < given.queries;
           ++query) {
        const QueryError expected = reference(problem_on(host), head, query);
        const QueryError& actual = results[head * given.queries + query];
        SCOPED_TRACE(fmt::format("head {}, position {}", head, positions[query]));
        EXPECT_NEAR(actual.kl, expected.kl, 1e-3 * expected.kl + 1e-9);
        EXPECT_NEAR(actual.output.error, expected.output.error,
                    1e-3 * expected.output.error + 1e-9);
        EXPECT_NEAR(actual.output.energy, expected.output.energy, 1e-3 * expected.output.energy);
        EXPECT_NEAR(actual.first_weight, expected.first_weight,
                    1e-3 * expected.first_weight + 1e-9);
        EXPECT_NEAR(actual.logits.bias(), expected.logits.bias(),
                    1e-3 * std::abs(expected.logits.bias()) + 1e-5);
        EXPECT_NEAR(actual.logits.variance(), expected.logits.variance(),
                    1e-3 * expected.logits.dd / expected.logits.count + 1e-9);
        total.kl += actual.kl;
        total.output += actual.output;
      }
    }
    return total;
  }
};
INSTANTIATE_TEST_SUITE_P(, Attention, BackendTest::all(), BackendTest::name);

TEST_P(Attention, MatchesTheDefinitionWithGroupedHeads) { EXPECT_GT(check({}).kl, 0); }

TEST_P(Attention, StaysAccurateWhenTheErrorIsTiny) {
  EXPECT_LT(check({.codec_name = "int8_minmax"}).output.nmse(), 1e-4);
}

TEST_P(Attention, StaysAccurateWhenTheErrorIsHuge) {
  EXPECT_GT(check({.spec = {1}, .codec_name = "int2_absmax", .key_bias = 4}).kl, 100);
}

TEST_P(Attention, KeepsTokensRelativeToEachQuery) { check({.keep = {4, 32}}); }

TEST_P(Attention, ReadsAGroupOfTokensQuantizedOnlyOnceItIsComplete) {
  check({.key_group = 32});
  check({.keep = {4, 20}, .key_group = 32});
}

TEST_P(Attention, RoundsQueriesAndProbabilitiesEvenOverKeptTokens) {
  const Operand int8{OperandType::int8};
  const Operand fp8{OperandType::fp8, 0.01F};
  EXPECT_GT(check({.keep = {0, 150}, .arithmetic = {int8, {}}}).kl, 0);
  const QueryError weights_only = check({.keep = {0, 150}, .arithmetic = {{}, fp8}});
  EXPECT_EQ(weights_only.kl, 0);
  EXPECT_GT(weights_only.output.error, 0);
  check({.spec = {0.3F, 40, 5}, .keep = {3, 5}, .sinks = true, .arithmetic = {fp8, int8}});
}

TEST_P(Attention, IsExactWhenEveryTokenIsKept) {
  const QueryError total = check({.keep = {0, 150}});
  EXPECT_EQ(total.kl, 0);
  EXPECT_EQ(total.output.error, 0);
}

TEST_P(Attention, RespectsWindowCapAndSinks) {
  check({.spec = {0.3F, 17, 0}});
  check({.spec = {0.3F, 0, 2.5F}});
  check({.spec = {0.3F, 40, 5}, .keep = {3, 5}, .sinks = true});
}

TEST_P(Attention, SeesOnlyTheQuerysOwnChunk) {
  check({.queries = 60, .spec = {0.3F, 17, 0, true}});
  check({.queries = 60, .spec = {0.3F, 64, 5, true}, .keep = {3, 5}, .is_bfloat16 = true});
  check({.tokens = 2201, .spec = {0.3F, 1100, 0, true}, .key_group = 32});
}

TEST_P(Attention, TakesAwkwardShapes) {
  check({.heads = 7, .kv_heads = 1, .tokens = 1100, .queries = 11, .dim = {100, 72}});
  check({.heads = 1, .kv_heads = 1, .tokens = 3, .queries = 2, .dim = {5, 300}});
}

TEST_P(Attention, TakesBfloat16ThroughoutAndLongRows) {
  check({.spec = {0.3F, 40, 5}, .keep = {3, 5}, .sinks = true, .is_bfloat16 = true});
  check({.heads = 2,
         .kv_heads = 1,
         .tokens = 17001,
         .queries = 3,
         .dim = {128, 64},
         .is_bfloat16 = true});
}

TEST_P(Attention, ScoresBothSidesOfALatentCacheAndMixesTheLatent) {
  check({.kv_heads = 1, .dim = {28, 6}, .keep = {4, 20}, .key_group = 32, .is_latent = true});
  check(
      {.kv_heads = 1, .dim = {37, 12}, .arithmetic = {{OperandType::fp8}, {}}, .is_latent = true});
  check({.kv_heads = 1, .dim = {512, 64}, .spec = {0.05F}, .is_bfloat16 = true, .is_latent = true});
}

TEST_P(Attention, TakesMoreRowsThanOneBandHolds) {
  check({.heads = 4, .kv_heads = 1, .tokens = 40, .queries = 16500, .dim = {8, 8}}, 200);
}

}  // namespace
}  // namespace kvlens::test
