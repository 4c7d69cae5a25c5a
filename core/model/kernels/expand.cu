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

template <DType kType>
__device__ uint4 narrowed_octet(const float* values) {
  const auto pair = [&](int j) { return gpu::pack_half2<kType>(values[j], values[j + 1]); };
  return {pair(0), pair(2), pair(4), pair(6)};
}

/// Matrices of one format, so that small experts share a launch. Arguments may have 4 KiB.
struct Batch {
  static constexpr int kMost = 32;
  PackedRows matrices[kMost];
};

/// A block expands row x of matrix y, each thread an octet at a time.
template <typename Expander>
__global__ void __launch_bounds__(kThreads)
    expand_kernel(const __grid_constant__ Batch batch, ExpandedRows out) {
  const PackedRows packed = batch.matrices[blockIdx.y];
  const size_t out_row = size_t{blockIdx.y} * gridDim.x + blockIdx.x;
  const int64_t row = out.ids != nullptr ? out.ids[blockIdx.x] : out.first + blockIdx.x;
  const uint8_t* codes = packed.codes + row * packed.row_bytes;
  const int64_t first = formats::first_scale(packed.scaling, row);
  const auto columns = static_cast<unsigned>(packed.columns);
  for (unsigned column = threadIdx.x * kOctet; column < columns; column += blockDim.x * kOctet) {
    const formats::Octet octet =
        Expander::octet(codes, column, packed.scaling, first, kDeviceTables);
    const size_t index = (out_row * columns + column) / kOctet;
    const float* v = octet.values;
    if (out.dtype == DType::float32) {
      static_cast<float4*>(out.data)[2 * index] = {v[0], v[1], v[2], v[3]};
      static_cast<float4*>(out.data)[2 * index + 1] = {v[4], v[5], v[6], v[7]};
    } else if (out.dtype == DType::bfloat16) {
      static_cast<uint4*>(out.data)[index] = narrowed_octet<DType::bfloat16>(v);
    } else {
      static_cast<uint4*>(out.data)[index] = narrowed_octet<DType::float16>(v);
    }
  }
}

}  // namespace

void expand_on_gpu(std::span<const PackedRows> matrices, ExpandedRows out) {
  while (!matrices.empty() && out.count > 0) {
    const PackedRows& first = matrices.front();
    Batch batch;
    int64_t count = 0;
    for (const PackedRows& matrix : matrices) {
      if (count == Batch::kMost || matrix.format != first.format) break;
      batch.matrices[count++] = matrix;
    }
    const auto warps = static_cast<unsigned>(ceil_div<int64_t>(first.columns, kOctet * gpu::kWarp));
    formats::with_expander(first.format, [&](auto expander) {
      gpu::check(gpu::launch(expand_kernel<decltype(expander)>, {out.count, count},
                             std::min(kThreads, warps * gpu::kWarp), nullptr, batch, out));
    });
    out.data =
        static_cast<char*>(out.data) + count * out.count * first.columns * size_of(out.dtype);
    matrices = matrices.subspan(count);
  }
}

}  // namespace kvlens
