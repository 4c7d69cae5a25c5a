#pragma once

#include <stop_token>

namespace kvlens {

/// Set by a thread whose work may be cancelled in the middle of a `parallel_for`.
inline thread_local std::stop_token parallel_stop;

}  // namespace kvlens
