#include "views/panels/codec_editor.h"

#include "core/base/text.h"
#include "core/plan/preset/preset_edits.h"
#include "views/wording.h"

namespace kvlens {

CodecEditor::CodecEditor() {
  scope_->addItems({"All layers", "Selected layers"});
  scope_->setToolTip("Select several layers in the table with Shift or Ctrl");
  scope_->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
  connect(scope_, &QComboBox::activated, this, &CodecEditor::show_codecs);
  auto* column = new QVBoxLayout(this);
  column->setContentsMargins(0, 0, 0, 0);
  column->addWidget(scope_);
  for (const Side side : kSides) {
    column->addWidget(forms_[side] = new CodecForm(side));
    connect(forms_[side], &CodecForm::edited, this, [this, side](const Codec& codec) {
      emit edit_requested(edits_all() ? with_codec(preset_, side, codec)
                                      : with_codec(preset_, side, codec, shape_, highlighted_),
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
  scope_->setItemText(1, highlighted_.empty() ? "No layer is selected"
                                              : "Selected: " + text(layer_list(highlighted_)));
  show_codecs();
}

void CodecEditor::show_codecs() {
  std::vector<LayerPlan> layers = plan_.layers.items();
  std::erase_if(layers, [&](const LayerPlan& layer) {
    return !edits_all() && !std::ranges::binary_search(highlighted_, layer.shape.index);
  });
  const QString no_layer = "No layer is selected. Select one in the table, or choose “All layers”.";
  enable_if(arithmetic_, !layers.empty(), no_layer);
  arithmetic_->present(edits_all() || layers.empty() ? preset_.arithmetic
                                                     : layers.front().arithmetic);
  for (const Side side : kSides) {
    forms_[side]->setTitle(title_of(side, shape_.layers.front()));
    enable_if(forms_[side], !layers.empty(), no_layer);
    if (layers.empty()) continue;
    const Codec& shown = edits_all() ? preset_.codecs[side] : layers.front().codecs[side];
    forms_[side]->present(shown, layers.front().shape.dim[side],
                          std::ranges::any_of(layers, [&](const LayerPlan& layer) {
                            return layer.codecs[side] != shown;
                          }));
  }
}

}  // namespace kvlens
