#include "tests/emulator/threads.h"

#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>

#include <algorithm>
#include <stdexcept>
#include <vector>

namespace kvlens::emulator {
namespace {

using boost::context::fiber;

constexpr size_t kStackBytes = size_t{64} * 1024;
constexpr size_t kCopyBytes = 16;
constexpr uint8_t kPoison = 0xFF;

struct Barrier {
  int expected = 0;
  int arrived = 0;
  int round = 0;

  void open_if_full() {
    if (arrived < expected) return;
    arrived = 0;
    ++round;
  }
};

struct Warp {
  Barrier barrier{kLanes};
  std::array<std::array<Message, kLanes>, 2> messages;
};

struct Copy {
  void* to;
  const void* from;  ///< null for zeros
  int group;
};

struct Thread {
  bool can_run() const { return own && (barrier == nullptr || barrier->round != round); }

  fiber own, scheduler;
  const Barrier* barrier = nullptr;
  int round = 0;
  std::vector<Copy> copies;
  int open_group = 0;
};

struct Block {
  explicit Block(unsigned count)
      : threads(count), warps(count / kLanes), barrier{static_cast<int>(count)} {}

  std::vector<Thread> threads;
  std::vector<Warp> warps;
  Barrier barrier;
};
Block* block = nullptr;

Thread& running() { return block->threads[place.thread.x]; }

void wait_at(Barrier& barrier) {
  Thread& thread = running();
  thread.barrier = &barrier;
  thread.round = barrier.round;
  ++barrier.arrived;
  barrier.open_if_full();
  thread.scheduler = std::move(thread.scheduler).resume();
}

/// Returns whether any of its threads could run.
bool run_warp(unsigned warp) {
  bool ran = false;
  for (bool goes_on = true; goes_on; ran |= goes_on) {
    goes_on = false;
    for (unsigned i = warp * kLanes; i < (warp + 1) * kLanes; ++i) {
      Thread& thread = block->threads[i];
      if (!thread.can_run()) continue;
      place.thread.x = i;
      thread.own = std::move(thread.own).resume();
      goes_on = true;
    }
  }
  return ran;
}

void run_block(unsigned threads, const std::function<void()>& kernel) {
  static boost::context::pooled_fixedsize_stack stacks(kStackBytes);
  Block own(threads);
  block = &own;
  for (Thread& thread : own.threads) {
    thread.own = fiber(std::allocator_arg, stacks, [&](fiber&& scheduler) {
      thread.scheduler = std::move(scheduler);
      kernel();
      --own.barrier.expected;
      own.barrier.open_if_full();
      return std::move(thread.scheduler);
    });
  }
  for (bool goes_on = true; goes_on;) {
    goes_on = false;
    for (unsigned warp = 0; warp < own.warps.size(); ++warp) goes_on |= run_warp(warp);
  }
  block = nullptr;
  if (own.barrier.expected > 0) throw std::logic_error("threads of a kernel wait for each other");
}

}  // namespace

void launch(Index grid, unsigned threads, size_t shared_bytes,
            const std::function<void()>& kernel) {
  // Exactly as large as asked for, so that valgrind sees an access outside it.
  std::vector<uint8_t> shared(shared_bytes);
  place = {{0, 0, 0}, {}, {threads}, grid, shared.data()};
  for (unsigned i = 0; i < grid.x * grid.y * grid.z; ++i) {
    place.block = {i % grid.x, i / grid.x % grid.y, i / grid.x / grid.y};
    std::ranges::fill(shared, kPoison);
    run_block(threads, kernel);
  }
}

void wait_for_block() { wait_at(block->barrier); }

const Message* exchange(const void* own, size_t bytes) {
  Warp& warp = block->warps[place.thread.x / kLanes];
  auto& messages = warp.messages[warp.barrier.round % 2];
  std::memcpy(&messages[place.thread.x % kLanes], own, bytes);
  wait_at(warp.barrier);
  return messages.data();
}

void start_copy(void* to, const void* from) {
  if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % kCopyBytes != 0)
    std::abort();
  std::memset(to, kPoison, kCopyBytes);
  running().copies.push_back({to, from, running().open_group});
}

void commit_copies() { ++running().open_group; }

void await_copies(int still_open) {
  std::erase_if(running().copies, [end = running().open_group - still_open](const Copy& copy) {
    static constexpr std::array<uint8_t, kCopyBytes> kZeros{};
    if (copy.group >= end) return false;
    std::memcpy(copy.to, copy.from == nullptr ? kZeros.data() : copy.from, kCopyBytes);
    return true;
  });
}

}  // namespace kvlens::emulator
