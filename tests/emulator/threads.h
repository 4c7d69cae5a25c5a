#pragma once

// Runs a CUDA kernel on the host, with a fiber for each thread. A thread runs until it must wait
// for others, so a missing barrier or wait gives a wrong result here more surely than on a GPU.
// This checks a kernel's logic, but not its speed, the compiler, or the order between two launches.

#include <array>
#include <cstdint>
#include <cstring>
#include <functional>

namespace kvlens::emulator {

constexpr int kLanes = 32;

struct Index {
  unsigned x = 1;
  unsigned y = 1;
  unsigned z = 1;
};

/// Of the running thread.
struct Place {
  Index thread, block, block_size, grid_size;
  uint8_t* shared = nullptr;  ///< the block's dynamic shared memory, which starts as NaN
};
inline Place place;

/// What the device claims to have.
struct Gpu {
  int processors = 3;
  int shared_bytes = 227 * 1024;  ///< for one block, as on an H100
};
inline Gpu device;

/// Throws `std::logic_error` if threads wait for each other forever.
void launch(Index grid, unsigned threads, size_t shared_bytes, const std::function<void()>& kernel);

void wait_for_block();

using Message = std::array<uint8_t, 64>;
/// Waits for the warp, and gives each lane's message. They last until the next call but one.
const Message* exchange(const void* own, size_t bytes);

/// Gives a function from a lane to its `Value`.
template <typename Value>
auto from_lanes(const Value& own) {
  static_assert(sizeof(Value) <= sizeof(Message));
  return [all = exchange(&own, sizeof own)](int lane) {
    Value value;
    std::memcpy(&value, &all[lane & (kLanes - 1)], sizeof value);
    return value;
  };
}

// Asynchronous copies of 16 bytes. Their target holds NaN until they are awaited.
void start_copy(void* to, const void* from);
void commit_copies();
void await_copies(int still_open);

}  // namespace kvlens::emulator
