#include "views/panels/codec_editor.h"

#include "core/base/text.h"
#include "core/plan/preset/preset_edits.h"
#include "views/wording.h"

namespace kvlens {

CodecEditor::CodecEditor() {
  scope_->addItems({"All layers", "Selected layers", "Selected head"});
  scope_->setToolTip(
      "Select several layers in the table with Shift or Ctrl, or click a head on a map");
  scope_->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
  connect(scope_, &QComboBox::activated, this, &CodecEditor::show_codecs);
  auto* column = new QVBoxLayout(this);
  column->setContentsMargins(0, 0, 0, 0);
  column->addWidget(scope_);
  for (const Side side : kSides) {
    column->addWidget(forms_[side] = new CodecForm(side));
    connect(forms_[side], &CodecForm::edited, this, [this, side](const Codec& codec) {
      emit edit_requested(edited(side, codec),
                          QString("Change the %1 codec").arg(text(name_of(side))), false);
    });
  }
  column->addWidget(arithmetic_);
  connect(arithmetic_, &ArithmeticForm::edited, this, [this](Arithmetic arithmetic) {
    emit edit_requested(edits_all() ? with_arithmetic(preset_, arithmetic)
                                    : with_arithmetic(preset_, arithmetic, shape_, highlighted_),
                        "Change the attention arithmetic", false);
  });
}

void CodecEditor::present(const Preset& preset, const ModelShape& shape, const Plan& plan,
                          std::vector<LayerIndex> highlighted) {
  preset_ = preset;
  shape_ = shape;
  plan_ = plan;
  highlighted_ = std::move(highlighted);
  scope_->setItemText(kHighlightedLayers, highlighted_.empty()
                                              ? "No layer is selected"
                                              : "Selected: " + text(layer_list(highlighted_)));
  show_codecs();
}

void CodecEditor::select_head(const Selection& selection) {
  if (selection.slot >= shape_.layers.end_index()) return;
  const LayerShape& layer = shape_.layers[selection.slot];
  const int kv_head = layer.kv_head_of(selection.head);
  scope_->setItemText(kSelectedHead,
                      QString("Layer %1, KV head %2").arg(to_int(layer.index)).arg(kv_head));
  const bool has_moved = slot_ != selection.slot || kv_head_ != kv_head;
  slot_ = selection.slot;
  kv_head_ = kv_head;
  if (has_moved && edits_head()) show_codecs();
}

void CodecEditor::edit_head() {
  scope_->setCurrentIndex(kSelectedHead);
  scope_->setFocus();
  show_codecs();
}

Preset CodecEditor::edited(Side side, const Codec& codec) const {
  if (edits_head())
    return with_head_codec(preset_, side, codec, shape_, shape_.index_of(slot_), kv_head_);
  return edits_all() ? with_codec(preset_, side, codec)
                     : with_codec(preset_, side, codec, shape_, highlighted_);
}

std::vector<LayerPlan> CodecEditor::layers_in_scope() const {
  if (edits_head()) {
    // Another model's selection comes a moment after its plan.
    if (slot_ >= plan_.layers.end_index()) return {};
    return {plan_.layers[slot_].of_head(kv_head_)};
  }
  std::vector<LayerPlan> layers = plan_.layers.items();
  std::erase_if(layers, [&](const LayerPlan& layer) {
    return !edits_all() && !std::ranges::binary_search(highlighted_, layer.shape.index);
  });
  return layers;
}

void CodecEditor::show_codecs() {
  const std::vector<LayerPlan> layers = layers_in_scope();
  const QString no_layer = "No layer is selected. Select one in the table, or choose “All layers”.";
  enable_if(arithmetic_, !layers.empty() && !edits_head(),
            edits_head() ? "Attention's arithmetic is set for whole layers." : no_layer);
  arithmetic_->present(edits_all() || layers.empty() ? preset_.arithmetic
                                                     : layers.front().arithmetic);
  for (const Side side : kSides) {
    forms_[side]->setTitle(title_of(side, shape_.layers.front()));
    enable_if(forms_[side], !layers.empty(), no_layer);
    if (layers.empty()) continue;
    const Codec& shown = edits_all() ? preset_.codecs[side] : layers.front().codecs[side];
    forms_[side]->present(shown, layers.front().shape.dim[side],
                          std::ranges::any_of(layers, [&](const LayerPlan& layer) {
                            return layer.codecs[side] != shown || !layer.heads[side].empty();
                          }));
  }
}

}  // namespace kvlens
