#include <algorithm>

#include "core/model/formats/format_table.h"
#include "core/model/kernels/expand.h"
#include "gpu/kernels/block.cuh"
#include "gpu/status.h"

namespace kvlens {
namespace {

using formats::kOctet;

constexpr unsigned kThreads = 128;

__device__ const GgmlTables kDeviceTables = kGgmlTables;

/// A block expands one row, each thread an octet at a time.
template <typename Expander>
__global__ void __launch_bounds__(kThreads) expand_kernel(PackedRows packed, ExpandedRows out) {
  const int64_t row = out.ids != nullptr ? out.ids[blockIdx.x] : out.first + blockIdx.x;
  const uint8_t* codes = packed.codes + row * packed.row_bytes;
  const int64_t first = formats::first_scale(packed.scaling, row);
  const auto columns = static_cast<unsigned>(packed.columns);
  for (unsigned column = threadIdx.x * kOctet; column < columns; column += blockDim.x * kOctet) {
    const formats::Octet octet =
        Expander::octet(codes, column, packed.scaling, first, kDeviceTables);
    const size_t index = (size_t{blockIdx.x} * columns + column) / kOctet;
    const auto store = [&](auto narrow) {
      formats::Eight<decltype(narrow(0.0F))> stored;
      for (int j = 0; j < kOctet; ++j) stored.items[j] = narrow(octet.values[j]);
      static_cast<decltype(stored)*>(out.data)[index] = stored;
    };
    if (out.dtype == DType::float32) {
      store([](float value) { return value; });
    } else if (out.dtype == DType::bfloat16) {
      store([](float value) { return to_bfloat16(value); });
    } else {
      store([](float value) { return to_float16(value); });
    }
  }
}

}  // namespace

void expand_on_gpu(const PackedRows& packed, const ExpandedRows& out) {
  if (out.count == 0) return;
  const auto warps = static_cast<unsigned>(ceil_div<int64_t>(packed.columns, kOctet * gpu::kWarp));
  const unsigned threads = std::min(kThreads, warps * gpu::kWarp);
  formats::with_expander(packed.format, [&](auto expander) {
    gpu::check(
        gpu::launch(expand_kernel<decltype(expander)>, {out.count}, threads, nullptr, packed, out));
  });
}

}  // namespace kvlens
