#pragma once

// The capture format of docs/formats.md.

#include <filesystem>

#include "core/base/files.h"
#include "core/base/progress.h"
#include "core/base/safetensors.h"
#include "core/model/capture/capture.h"
#include "core/runtime/backend/backend.h"

namespace kvlens {

/// Whether a path that could also name a model names a capture.
bool is_capture_file(const std::filesystem::path& path);
/// The same for a path that could also name a text or settings. It never reads a pipe.
bool looks_like_capture(const std::filesystem::path& path);

/// Checks every shape, and that every value is finite. The tensors point into `file`.
Capture read_capture(const SharedBytes& file, const std::string& origin,
                     const Progress& progress = {});
Capture read_capture(const std::filesystem::path& path, const Progress& progress = {});

FileKind capture_kind();
/// `backend` fetches the tensors that lie on its device.
void write_capture(const Output& output, const Capture& capture, Backend& backend,
                   const Progress& progress = {});

// The same two, for a file that holds more.
Capture capture_in(const Safetensors& content, const std::string& origin, const Progress& progress);
Safetensors stored_capture(const Capture& capture, Backend& backend, const Progress& progress);

/// Throws `InputError` unless it is [heads, tokens, dim], floating-point and finite.
Tensor head_tensor(const StoredTensor& stored);

}  // namespace kvlens
