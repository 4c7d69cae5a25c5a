// One layer's codecs and kernels, over pages that Python owns. A page holds each run of heads in
// turn: its keys as [heads, tokens, bytes], and then its values.

#include "app/python/binding/binding.h"
#include "core/base/error.h"
#include "core/model/forward/fitted_plan.h"
#include "core/plan/serving/served_layer.h"
#include "gpu/cuda_backend.h"

namespace kvlens::python {
namespace {

using Slots = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig>;
using Counts = nb::ndarray<const int32_t, nb::ndim<1>, nb::c_contig>;
using Table = nb::ndarray<const int32_t, nb::ndim<2>>;
using Sinks = nb::ndarray<const float, nb::ndim<1>, nb::c_contig>;
/// Bytes as [pages, page tokens, bytes of a token], of which only the pages may lie apart.
using Memory = nb::ndarray<uint8_t, nb::ndim<3>>;

void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(what);
}

/// Of an array that is [tokens, heads, dim], as models have it.
TensorView heads_of(const Array& array, int64_t first, int64_t count) {
  TensorView view = view_of(array);
  std::swap(view.extent.heads, view.extent.tokens);
  std::swap(view.head_stride, view.token_stride);
  require(first + count <= view.extent.heads, "the tensor has too few heads");
  view.data = view.vector(first, 0);
  view.extent.heads = count;
  return view;
}

class PagedLayer {
 public:
  /// `dtype` is the model's, and its tensors lie on the device of `like`.
  PagedLayer(const ServedPlan& served, int index, const Array& like, int rank, int ranks)
      : backend_(make_backend(device_of(like))),
        plain_type_(dtype_of(like) == DType::bfloat16 ? DType::bfloat16 : DType::float16) {
    const auto slots = served.plan.layers.indices();
    const auto slot = std::ranges::find(slots, LayerIndex{index}, [&](CacheSlot own) {
      return served.plan.layers[own].shape.index;
    });
    require(slot != slots.end() && rank >= 0 && rank < ranks, "the plan has no such layer or rank");
    const LayerPlan& layer = served.plan.layers[*slot];
    shape_ = layer.shape;
    keep_ = layer.has_codec() ? served.plan.keep : Keep();
    size_ = token_size(layer, keep_, ranks);
    for (const HeadRun& heads : head_runs(layer, rank, ranks)) {
      Run run{heads, kv_heads_, {}};
      const LayerPlan own = layer.has_head_overrides() ? layer.of_head(heads.first) : layer;
      for (const Side side : kSides) {
        if (!own.codecs[side].is_lossy()) continue;
        run.codecs[side] =
            fitted_codec(own, side, served.ropes[*slot], dtype_of(like)).from(heads.first);
        backend_->load(*run.codecs[side]);
      }
      kv_heads_ += heads.count;
      runs_.push_back(std::move(run));
    }
  }

  /// Whether `attend` has a kernel for every head.
  bool can_attend() const {
    const int64_t group = shape_.heads / shape_.kv_heads;
    return std::ranges::all_of(runs_, [&](const Run& run) {
      AttendStep step{};
      step.queries.extent = {run.heads.count * group, 1, shape_.dim.key};
      step.outputs.extent = {run.heads.count * group, 1, shape_.dim.value};
      step.cache.codecs = run.pointers();
      step.batch.sequences = 1;
      for (const Side side : kSides)
        step.cache.packed.rows[side] = rows_of(run, side, false, kPageUnit);
      return backend_->attend_scratch_bytes(step).has_value();
    });
  }

  /// `Way` is `Backend::append` or `Backend::gather`. With no `packed`, it is the exact pool alone.
  template <auto Way>
  void move(const Array& keys, const Array& values, const Slots& positions,
            const std::optional<std::pair<Memory, Slots>>& packed,
            const std::optional<std::pair<Memory, Slots>>& exact, uintptr_t stream) {
    require(packed ? exact.has_value() == (keep_ != Keep()) : exact.has_value(),
            "the pools do not fit the layer");
    const auto slots_of = [&](const Slots& slots) { return numbers_in(slots, keys.shape(0)); };
    use(stream);
    for (const Run& run : runs_) {
      AppendStep step{{heads_of(keys, run.local_first, run.heads.count),
                       heads_of(values, run.local_first, run.heads.count)},
                      packed ? cache_of(run, packed->first, exact ? &exact->first : nullptr)
                             : CacheView{{}, pools_of(run, exact->first, true)},
                      slots_of(positions),
                      slots_of(packed ? packed->second : exact->second),
                      exact ? slots_of(exact->second) : nullptr};
      (*backend_.*Way)(step);
    }
  }

  /// `starts` has the first row of each sequence and then the end; without it, each has one row.
  void attend(const Array& queries, const Array& outputs, const Counts& lengths,
              const std::optional<Counts>& starts, int longest_query,
              const std::pair<Memory, Table>& packed,
              const std::optional<std::pair<Memory, Table>>& exact, float scale, float cap,
              const std::optional<Sinks>& sinks, const std::function<Array(int64_t)>& allocate,
              uintptr_t stream) {
    require(exact.has_value() == (keep_ != Keep()), "the pools do not fit the layer");
    const size_t sequences = lengths.shape(0);
    const auto group = static_cast<int64_t>(queries.shape(1)) / kv_heads_;
    const Batch batch{static_cast<int>(sequences), numbers_in(lengths, sequences),
                      starts ? numbers_in(*starts, sequences + 1) : nullptr, longest_query};
    use(stream);
    for (const Run& run : runs_) {
      const int64_t first = run.local_first * group;
      AttendStep step{heads_of(queries, first, run.heads.count * group),
                      heads_of(outputs, first, run.heads.count * group),
                      cache_of(run, packed.first, exact ? &exact->first : nullptr),
                      batch,
                      {scale, shape_.attention.window, cap},
                      sinks ? numbers_in(*sinks, queries.shape(1)) + first : nullptr};
      set_pages(step.cache.packed.table, packed.second, sequences);
      if (exact) set_pages(step.cache.exact.table, exact->second, sequences);
      const int64_t bytes = backend_->attend_scratch_bytes(step).value_or(0);
      const Array scratch = allocate(bytes);
      backend_->attend(step, TensorView::dense(const_cast<void*>(scratch.data()), DType::uint8,
                                               {1, 1, static_cast<int64_t>(scratch.nbytes())},
                                               device_of(scratch)));
    }
  }

 private:
  struct Run {
    BySide<const FittedCodec*> pointers() const {
      return {codecs.key ? &*codecs.key : nullptr, codecs.value ? &*codecs.value : nullptr};
    }

    HeadRun heads;
    int local_first;  // among this rank's heads
    FittedCodecs codecs;
  };

  void use(uintptr_t stream) {
    backend_->use_stream(reinterpret_cast<void*>(stream));  // NOLINT(performance-no-int-to-ptr)
  }

  template <typename List>
  const List::Scalar* numbers_in(const List& list, size_t count) const {
    require(device_of(Array(list)) == backend_->device() && list.shape(0) >= count,
            "a list is too short, or on another device");
    return list.data();
  }

  void set_pages(PageTable& table, const Table& pages, size_t sequences) const {
    require(pages.shape(1) == 1 || pages.stride(1) == 1, "a page table's rows must be dense");
    table.pages_per_sequence = static_cast<int>(sequences > 1 ? pages.stride(0) : pages.shape(1));
    table.pages = numbers_in(pages, sequences);
  }

  /// With no memory yet, and the strides of one page.
  TensorView rows_of(const Run& run, Side side, bool is_exact, int64_t page_tokens) const {
    const bool is_plain = is_exact || !run.codecs[side];
    return TensorView::dense(
        nullptr, is_plain ? plain_type_ : DType::uint8,
        {run.heads.count, page_tokens, is_plain ? shape_.dim[side] : run.heads.row_bytes[side]},
        backend_->device());
  }

  Pools pools_of(const Run& run, const Memory& memory, bool is_exact) const {
    const int64_t* shape = memory.shape_ptr();
    const int64_t stride = shape[0] > 1 ? memory.stride(0) : shape[1] * shape[2];
    require(device_of(Array(memory)) == backend_->device() && stride <= UINT32_MAX &&
                shape[2] == (is_exact ? size_.exact : size_.packed) && memory.stride(1) == shape[2],
            "the memory does not fit the layer");
    Pools pools{{}, {static_cast<int>(shape[1])}, static_cast<uint32_t>(stride)};
    uint8_t* next = memory.data();
    for (const Run& other : std::span(runs_.data(), &run + 1)) {
      for (const Side side : kSides) {
        TensorView& rows = pools.rows[side] = rows_of(other, side, is_exact, shape[1]);
        rows.data = std::exchange(next, next + rows.bytes());
        rows.extent.tokens *= shape[0];
      }
    }
    return pools;
  }

  CacheView cache_of(const Run& run, const Memory& packed, const Memory* exact) const {
    return {run.pointers(), pools_of(run, packed, false), keep_,
            exact != nullptr ? pools_of(run, *exact, true) : Pools()};
  }

  std::unique_ptr<Backend> backend_;
  DType plain_type_;
  LayerShape shape_;
  Keep keep_;
  TokenSize size_;
  int kv_heads_ = 0;  // of this rank
  std::vector<Run> runs_;
};

}  // namespace

void bind_paged_layers(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<PagedLayer> layer(module, "PagedLayer");
  const auto def_move = [&](const char* name, auto method) {
    layer.def(name, method, "keys"_a.noconvert(), "values"_a.noconvert(), "positions"_a.noconvert(),
              "packed"_a.noconvert().none(), "exact"_a.noconvert().none(), "stream"_a);
  };
  def_move("append", &PagedLayer::move<&Backend::append>);
  def_move("gather", &PagedLayer::move<&Backend::gather>);
  layer.def(nb::init<const ServedPlan&, int, const Array&, int, int>())
      .def_prop_ro("can_attend", &PagedLayer::can_attend)
      .def("attend", &PagedLayer::attend, "queries"_a.noconvert(), "outputs"_a.noconvert(),
           "lengths"_a.noconvert(), "starts"_a.noconvert().none(), "longest_query"_a,
           "packed"_a.noconvert(), "exact"_a.noconvert().none(), "scale"_a, "cap"_a,
           "sinks"_a.noconvert().none(), "allocate"_a, "stream"_a);
}

}  // namespace kvlens::python
