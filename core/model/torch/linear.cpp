#include "core/model/torch/linear.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/mm.h>

#include <algorithm>

#include "core/model/formats/packed_matrix.h"
#include "core/model/kernels/expand.h"
#include "core/runtime/backend/cpu/cpu_backend.h"

namespace kvlens {
namespace {

/// On a GPU, a smaller 16-bit matrix is widened once: a launch would cost more than its memory.
constexpr int64_t kFewestNarrowValues = int64_t{1} << 22;
/// On the CPU, a run this small stays in the cache, and `malloc` reuses its pages.
constexpr int64_t kRunBytesOnCpu = int64_t{1} << 24;
constexpr int64_t kArrayAlignment = 256;

at::Tensor on_device(const StoredTensor& stored, at::Device device) {
  // All cores fill pinned memory, where the driver would stage a mapped file with one.
  return device.is_cuda() ? mapped_tensor(stored).pin_memory().to(device) : mapped_tensor(stored);
}

int64_t expanded_bytes(const LinearWeights& stored, at::TensorOptions options) {
  return stored.outputs * stored.inputs * static_cast<int64_t>(options.dtype().itemsize());
}

bool stays_packed(const LinearWeights& stored, at::TensorOptions options) {
  const int64_t expanded = expanded_bytes(stored, options);
  if (stored.rounded_bits > 0 || PackedMatrix::bytes_for(stored) >= expanded) return false;
  if (options.device().is_cuda())
    return !stored.is_plain() || stored.outputs * stored.inputs >= kFewestNarrowValues;
  static const int64_t memory = make_cpu_backend()->memory_at_hand();
  return expanded > memory / 3;  // the head of a large model
}

/// Fills a dense [matrices, count, padded inputs] tensor, on the device that holds the matrices.
void expand_into(const at::Tensor& out, std::span<const PackedRows> matrices, int64_t first,
                 const int64_t* ids = nullptr) {
  const auto target = [&](const at::Tensor& part) {
    return ExpandedRows{part.data_ptr(), dtype_of(out), out.size(1), first, ids};
  };
#ifdef KVLENS_MODEL_KERNELS
  if (out.is_cuda()) return expand_on_gpu(matrices, target(out));
#endif
  for (int64_t i = 0; i < std::ssize(matrices); ++i) expand_on_cpu(matrices[i], target(out[i]));
}

/// Each block of 32 inputs has one float16 step. At 4 bits, its largest magnitude gets the code -8.
at::Tensor rounded_in_blocks(const at::Tensor& weight, int bits) {
  constexpr int64_t kBlock = 32;
  const int64_t inputs = weight.size(1);
  const at::Tensor blocks = at::constant_pad_nd(weight, {0, -inputs & (kBlock - 1)})
                                .to(at::kFloat)
                                .unflatten(1, {-1, kBlock});
  const at::Tensor low = blocks.amin(2, true);
  const at::Tensor high = blocks.amax(2, true);
  const at::Tensor largest = high.where(high.ge(low.neg()), low);
  const at::Tensor step = bits == 8 ? largest.abs().div_(127) : largest.div(-8);
  blocks.div_(step.masked_fill(step.eq(0), 1))
      .round_()
      .clamp_max_((1 << (bits - 1)) - 1)
      .mul_(step.to(at::kHalf));
  return blocks.flatten(1).narrow(1, 0, inputs).to(weight.scalar_type()).contiguous();
}

at::Tensor multiplied(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                      bool is_wide) {
  if (!is_wide) return linear(x, weight, bias);
  if (!x.is_cuda() || x.scalar_type() == at::kFloat) return linear(x, weight, bias).to(at::kFloat);
  const at::Tensor y = at::mm(x.reshape({-1, x.size(-1)}), weight.t(), at::kFloat);
  if (bias.defined()) y.add_(bias);
  return x.dim() == 1 ? y[0] : y.unflatten(0, x.sizes().slice(0, x.dim() - 1));
}

}  // namespace

/// A `PackedMatrix` on a device.
class Linear::Packed {
 public:
  Packed(const LinearWeights& stored, at::TensorOptions options, int64_t run_bytes)
      : options_(options), outputs_(stored.outputs), inputs_(stored.inputs), host_(stored) {
    rows_ = options.device().is_cuda() ? upload() : host_->rows();
    const auto row_bytes = rows_.columns * static_cast<int64_t>(options.dtype().itemsize());
    const int64_t runs = ceil_div(outputs_ * row_bytes, run_bytes);
    rows_per_run_ = ceil_div(outputs_, runs);
    // Matrix units are fastest on whole tiles.
    if (runs > 1 && rows_per_run_ > 128) rows_per_run_ -= rows_per_run_ % 128;
  }

  int64_t outputs() const { return outputs_; }
  const PackedRows& rows() const { return rows_; }

  /// [count, inputs]
  at::Tensor expanded(int64_t first, int64_t count) const {
    const at::Tensor out = at::empty({1, count, rows_.columns}, options_);
    expand_into(out, {&rows_, 1}, first);
    return out[0].narrow(1, 0, inputs_);
  }

  /// [count, outputs, inputs], of matrices with this one's shape.
  at::Tensor stacked(const std::vector<PackedRows>& all) const {
    const at::Tensor out = at::empty({std::ssize(all), outputs_, rows_.columns}, options_);
    expand_into(out, all, 0);
    return out.narrow(2, 0, inputs_);
  }

  /// Calls `use(first, rows)` until it has had them all.
  template <typename Use>
  void for_each_run(const Use& use) const {
    for (int64_t first = 0; first < outputs_; first += rows_per_run_)
      use(first, expanded(first, std::min(rows_per_run_, outputs_ - first)));
  }

 private:
  /// All arrays go in one allocation, with one transfer.
  PackedRows upload() {
    const PackedMatrix::Arrays& arrays = host_->arrays();
    std::vector<int64_t> starts{0};
    for (const SharedBytes& array : arrays) {
      const int64_t padded = ceil_div(std::ssize(array.bytes), kArrayAlignment) * kArrayAlignment;
      starts.push_back(starts.back() + padded);
    }
    const at::Tensor pinned =
        at::empty({starts.back()}, at::TensorOptions(at::kByte).pinned_memory(true));
    for (size_t i = 0; i < arrays.size(); ++i) {
      copy_on_all_cores(reinterpret_cast<const uint8_t*>(arrays[i].bytes.data()),
                        arrays[i].bytes.size(), pinned.data_ptr<uint8_t>() + starts[i]);
    }
    device_ = pinned.to(options_.device());
    PackedMatrix::Addresses addresses{};
    for (size_t i = 0; i < arrays.size(); ++i)
      addresses[i] = device_.data_ptr<uint8_t>() + starts[i];
    const PackedRows rows = host_->rows_at(addresses);
    host_.reset();
    return rows;
  }

  at::TensorOptions options_;
  int64_t outputs_;
  int64_t inputs_;
  std::optional<PackedMatrix> host_;  // one of these two holds what `rows_` points to
  at::Tensor device_;
  PackedRows rows_;
  int64_t rows_per_run_ = 0;
};

at::Tensor mapped_tensor(const StoredTensor& stored) {
  const at::TensorOptions options = options_for(stored.float_type(), Device::cpu);
  const SharedBytes data = stored.data();
  return at::from_blob(
      const_cast<char*>(data.bytes.data()), stored.shape, [owner = data.storage](void*) {},
      options);
}

at::Tensor loaded_tensor(const StoredTensor& stored, at::TensorOptions options) {
  const at::Tensor tensor = on_device(stored, options.device());
  check_finite(tensor, stored);
  return tensor.to(options);
}

at::Tensor embedded_rows(const LinearWeights& table, const at::Tensor& ids,
                         at::TensorOptions options) {
  const std::vector<int64_t> wanted = to_vector<int64_t>(ids);
  if (std::ranges::any_of(wanted, [&](int64_t id) { return id < 0 || id >= table.outputs; }))
    table.weight.fail("a token id is past its last row");
  const PackedMatrix matrix(table);
  // A 16-bit table goes to a GPU in its own type, which is exact and half the bytes.
  const DType type = table.is_plain() ? table.weight.float_type() : DType::float32;
  const at::Tensor host =
      at::empty({1, ids.numel(), matrix.rows().columns},
                options_for(type, Device::cpu).pinned_memory(options.device().is_cuda()));
  expand_into(host, std::array{matrix.rows()}, 0, wanted.data());
  const at::Tensor rows = host[0].to(options.device()).narrow(1, 0, table.inputs);
  check_finite(rows, table.weight);
  const at::Tensor scaled =
      table.input_scales ? rows.mul(loaded_tensor(*table.input_scales, options)) : rows;
  return scaled.to(options).contiguous().unflatten(0, ids.sizes());
}

int64_t device_bytes(const LinearWeights& stored, at::TensorOptions options) {
  return stays_packed(stored, options) ? PackedMatrix::bytes_for(stored)
                                       : expanded_bytes(stored, options);
}

Linear::Linear(const std::optional<LinearWeights>& stored, at::TensorOptions options,
               std::optional<int64_t> run_bytes) {
  if (!stored) return;
  const int64_t run =
      run_bytes.value_or(options.device().is_cuda() ? kMostExpandedBytes : kRunBytesOnCpu);
  if (run_bytes || stays_packed(*stored, options)) {
    packed_ = std::make_shared<const Packed>(*stored, options, run);
    packed_->for_each_run(
        [&](int64_t, const at::Tensor& rows) { check_finite(rows, stored->weight); });
  } else if (stored->is_plain()) {
    weight_ = loaded_tensor(stored->weight, options);
    if (stored->packing == Packing::by_column) weight_ = weight_.t().contiguous();
  } else {
    weight_ = Packed(*stored, options, run).expanded(0, stored->outputs).contiguous();
    check_finite(weight_, stored->weight);
  }
  if (stored->rounded_bits > 0) weight_ = rounded_in_blocks(weight_, stored->rounded_bits);
  if (stored->input_scales) input_scales_ = loaded_tensor(*stored->input_scales, options);
  if (stored->bias) bias_ = loaded_tensor(*stored->bias, options);
}

at::Tensor Linear::product(const at::Tensor& x, bool is_wide) const {
  if (x.requires_grad()) {
    return with_gradient(x, product(x.detach(), is_wide),
                         [own = *this, type = x.scalar_type()](const at::Tensor& gradient) {
                           return own.backward(gradient.to(type));
                         });
  }
  const at::Tensor inputs = input_scales_.defined() ? x.mul(input_scales_) : x;
  if (!is_packed()) return multiplied(inputs, weight_, bias_, is_wide);
  at::Tensor y;
  packed_->for_each_run([&](int64_t first, const at::Tensor& rows) {
    const int64_t count = rows.size(0);
    const at::Tensor bias = bias_.defined() ? bias_.narrow(0, first, count) : bias_;
    at::Tensor part = multiplied(inputs, rows.contiguous(), bias, is_wide);
    if (count == packed_->outputs()) {
      y = std::move(part);
      return;
    }
    if (first == 0) {
      std::vector<int64_t> sizes = part.sizes().vec();
      sizes.back() = packed_->outputs();
      y = at::empty(sizes, part.options());
    }
    y.narrow(-1, first, count).copy_(part);
  });
  return y;
}

at::Tensor Linear::backward(const at::Tensor& gradient) const {
  at::Tensor sum;
  const auto add = [&](int64_t first, const at::Tensor& rows) {
    const at::Tensor part =
        linear(gradient.narrow(-1, first, rows.size(0)).contiguous(), rows.contiguous().t(), {});
    sum = first == 0 ? part : sum.add_(part);
  };
  is_packed() ? packed_->for_each_run(add) : add(0, weight_);
  return input_scales_.defined() ? sum.mul_(input_scales_) : sum;
}

at::Tensor Linear::matrix() const {
  const at::Tensor whole =
      is_packed() ? packed_->expanded(0, packed_->outputs()).contiguous() : weight_;
  return input_scales_.defined() ? whole.mul(input_scales_) : whole;
}

at::Tensor stacked_matrices(std::span<const Linear* const> linears) {
  std::vector<PackedRows> packed;
  for (const Linear* one : linears) {
    if (one->is_packed() && !one->input_scales_.defined()) packed.push_back(one->packed_->rows());
  }
  if (packed.size() == linears.size()) return linears.front()->packed_->stacked(packed);
  std::vector<at::Tensor> matrices;
  matrices.reserve(linears.size());
  for (const Linear* one : linears) matrices.push_back(one->matrix());
  return at::cat(matrices).unflatten(0, {std::ssize(linears), -1});
}

}  // namespace kvlens
