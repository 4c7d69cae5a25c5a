#pragma once

namespace kvlens {

/// Gives this thread and its OpenMP team a stack for signal handlers. oneDNN's sgemm points the
/// stack pointer at a heap buffer, so a SIGBUS from truncated weights would overwrite the heap.
void use_signal_stacks();

}  // namespace kvlens
