#include <sys/mman.h>
#include <unistd.h>

#include "tests/backend/backend_fixture.h"

namespace kvlens::test {
namespace {

/// A tensor whose last byte is followed by a page that faults when touched.
Tensor fenced(DType dtype, Extent extent) {
  const auto page = static_cast<size_t>(getpagesize());
  TensorView view = TensorView::dense(nullptr, dtype, extent);
  const size_t open = ceil_div(view.bytes(), page) * page;
  auto* start = static_cast<uint8_t*>(
      mmap(nullptr, open + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(start + open, page, PROT_NONE);
  view.data = start + open - view.bytes();
  return {view, std::shared_ptr<void>(start, [=](void* data) { munmap(data, open + page); })};
}

TEST(CpuBounds, NoCodecTouchesAByteBeyondItsLastVector) {
  const auto backend = make_cpu_backend();
  for (const Codec& tested : lossy_codecs()) {
    for (const int dim : {5, 16, 80, 100, 128, 300}) {
      const Tensor input = fenced(DType::bfloat16, {2, 3, dim});
      backend->copy(random_normal(DType::bfloat16, input.extent, 1), input);
      const FittedCodec fitted = fitted_with_rope(tested, input);
      const Tensor packed = fenced(DType::uint8, fitted.packed_extent(input.extent));
      const Tensor decoded = fenced(DType::float32, input.extent);
      backend->encode(fitted, input, packed);
      backend->decode(fitted, packed, decoded);
      ASSERT_EQ(decoded.at(1, 2, dim - 1), backend->round_trip(fitted, input).at(1, 2, dim - 1));
    }
  }
}

}  // namespace
}  // namespace kvlens::test
