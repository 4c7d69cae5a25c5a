#include "core/base/signal_stack.h"

#include <csignal>
#include <vector>

namespace kvlens {
namespace {

class SignalStack {
 public:
  SignalStack() {
    const stack_t own{.ss_sp = bytes_.data(), .ss_flags = 0, .ss_size = bytes_.size()};
    sigaltstack(&own, &earlier_);
  }
  ~SignalStack() { sigaltstack(&earlier_, nullptr); }

 private:
  std::vector<char> bytes_ = std::vector<char>(128 << 10);
  stack_t earlier_{};
};

}  // namespace

void use_signal_stacks() {
#pragma omp parallel
  { thread_local const SignalStack stack; }
}

}  // namespace kvlens
