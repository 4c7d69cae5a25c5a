#pragma once

#include "core/model/gguf/gguf_file.h"
#include "core/model/tokenizer/chat_template.h"
#include "core/model/tokenizer/tokenizer.h"

namespace kvlens {

/// It gives llama.cpp's ids, with special tokens parsed. Throws `InputError` for a kind of
/// tokenizer or a pre-tokenizer that is not known.
Tokenizer gguf_tokenizer(const GgufFile& file);

ChatTemplate gguf_chat_template(const GgufFile& file);

}  // namespace kvlens
