#include "core/base/tensor.h"

#include <algorithm>
#include <random>

#include "core/base/parallel.h"

namespace kvlens {

std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::float32: return "float32";
    case DType::float16: return "float16";
    case DType::bfloat16: return "bfloat16";
    case DType::int64: return "int64";
    case DType::uint8: return "uint8";
  }
  return {};
}

TensorView TensorView::head(int64_t index) const {
  TensorView one = *this;
  one.data = vector(index, 0);
  one.extent.heads = 1;
  return one;
}

TensorView TensorView::tokens(int64_t first, int64_t count) const {
  TensorView some = *this;
  some.data = vector(0, first);
  some.extent.tokens = count;
  return some;
}

TensorView TensorView::channels(int64_t first, int64_t count) const {
  TensorView part = *this;
  part.data = vector(0, 0) + first * size_of(dtype);
  part.extent.dim = count;
  return part;
}

bool TensorView::is_dense() const {
  return token_stride == extent.dim &&
         (extent.heads == 1 || head_stride == extent.tokens * extent.dim);
}

Tensor host_tensor(DType dtype, Extent extent) {
  TensorView view = TensorView::dense(nullptr, dtype, extent);
  view.data = ::operator new(view.bytes());
  return {view, std::shared_ptr<void>(view.data, [](void* data) { ::operator delete(data); })};
}

void copy_on_all_cores(const uint8_t* from, size_t bytes, uint8_t* to) {
  constexpr size_t kPiece = size_t{1} << 20;
  parallel_for(static_cast<int64_t>(ceil_div(bytes, kPiece)),
               [&](int64_t piece) {
                 const size_t start = static_cast<size_t>(piece) * kPiece;
                 std::copy_n(from + start, std::min(kPiece, bytes - start), to + start);
               },
               {});  // a transfer that has begun must end
}

Tensor random_normal(DType dtype, Extent extent, uint64_t seed) {
  Tensor tensor = host_tensor(dtype, extent);
  parallel_for(extent.heads, [&](int64_t head) {
    std::seed_seq sequence{seed, static_cast<uint64_t>(head)};
    std::mt19937_64 generator(sequence);
    std::normal_distribution<float> normal;
    for (int64_t token = 0; token < extent.tokens; ++token) {
      for (int64_t channel = 0; channel < extent.dim; ++channel) {
        tensor.set(head, token, channel, normal(generator));
      }
    }
  });
  return tensor;
}

}  // namespace kvlens
