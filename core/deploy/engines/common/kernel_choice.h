#pragma once

// What engines choose their attention kernels by: the cache's type, the GPU and their flags.

#include <initializer_list>
#include <string>

#include "core/deploy/deployment/deployment.h"
#include "core/runtime/codec/codec.h"

namespace kvlens {

/// Whether the keys have one of these codecs, and the values one of them or none. So rounded
/// queries count with the keys when the tuner tries one side alone.
bool is_stored_as(const BySide<Codec>& codecs, std::initializer_list<std::string_view> names);
/// With a static scale.
bool is_stored_as_e4m3(const BySide<Codec>& codecs);
bool is_stored_as_e5m2(const BySide<Codec>& codecs);
bool is_stored_as_nvfp4(const BySide<Codec>& codecs);

constexpr int kAmpere = 8;
constexpr int kHopper = 9;
constexpr int kBlackwell = 10;  ///< B200 and its kin; the consumer cards are 12

/// The major compute capability. An unknown GPU counts as the H100, and AMD's as 0.
int gpu_generation(const Deployment& deployment);
/// A flag's value in lower case; empty if it is not set.
std::string lower_case_flag(const Deployment& deployment, const std::string& name);
/// The same for a count of tokens.
int64_t count_flag(const Deployment& deployment, const std::string& name, int64_t usual);

}  // namespace kvlens
