// libFuzzer's entry. KVLENS_FUZZ names the target.

#include <cstdint>
#include <cstdlib>

#include "core/base/error.h"
#include "tests/fuzz/targets.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* const name = std::getenv("KVLENS_FUZZ");
  try {
    kvlens::test::fuzz_targets().at(name != nullptr ? name : "")(
        {reinterpret_cast<const char*>(data), size});
  } catch (const kvlens::InputError&) {  // a clear refusal is a right answer
  }
  return 0;
}
