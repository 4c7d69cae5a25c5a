#pragma once

// The seeded parts of codecs. Saved presets rely on these sequences, so each is made straight from
// mt19937, whose output the standard fixes; that of its distributions it does not.

#include <cstdint>
#include <vector>

namespace kvlens {

/// 1 or -1 for each channel.
std::vector<float> seeded_signs(uint32_t seed, int dim);
/// Those of vLLM's `int4_per_token_head`, the same in each Hadamard block.
std::vector<float> vllm_signs(int dim, int block);
/// Those of vLLM's Octave types.
std::vector<float> octave_signs(int dim);

// Square matrices, each followed by its transpose.
/// Independent standard normal numbers.
const std::vector<float>& gaussian_matrices(uint32_t seed, int dim);
/// A uniformly random rotation. Made once; the reference stays valid for the life of the program.
const std::vector<float>& rotation_matrices(uint32_t seed, int dim);

}  // namespace kvlens
