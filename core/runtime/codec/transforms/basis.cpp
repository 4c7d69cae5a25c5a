#include <algorithm>

#include "core/runtime/codec/transforms/basis_matrices.h"
#include "core/runtime/codec/transforms/transforms.h"

namespace kvlens {

std::vector<TransformOption> Basis::options() {
  return {{{"basis", "Multiplies each vector by a calibrated matrix, which folds into the query",
            "a code, and no before_rope, balance or split", 0, kBasisNames.size() - 1, kBasisNames},
           TransformOption::Field::of(&Basis::kind),
           [](const Transforms& transforms, QuantizerKind) {
             return transforms.has_only<BlockRope, Centre, Basis, Rotate>();
           }}};
}

std::vector<TransformArray> Basis::arrays() {
  return {{"basis", &Arrays::basis, [](int heads, int dim) { return int64_t{heads} * dim * dim; }},
          {"group_weight", &Arrays::group_weight,
           [](int heads, int dim) { return int64_t{heads} * ceil_div(dim, kGradedGroup); },
           [](const std::vector<float>& weights, int) {
             return std::ranges::all_of(weights, [](float one) { return one > 0; })
                        ? nullptr
                        : "is not positive";
           }}};
}

void Basis::fit(FitData& data, TransformFits& fit) const {
  static_cast<Arrays&>(fit) = fit_basis(kind, data);
}

Basis::Tables Basis::tables(TableBuilder& builder) const {
  return {builder.add(with_inverses(builder.fit.basis, builder.site.dim))};
}

}  // namespace kvlens
