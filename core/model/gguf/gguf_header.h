#pragma once

// The bytes of one GGUF's header: its keys, its lists and where its tensors lie.

#include "core/model/gguf/gguf_file.h"

namespace kvlens {

constexpr std::string_view kGgufMagic = "GGUF";
constexpr uint64_t kMaxGgufTensors = 1 << 18;

/// `file` stands for all of its bytes. Throws `InputError` if the header is broken.
GgufFile read_gguf_header(StoredTensor file);

}  // namespace kvlens
