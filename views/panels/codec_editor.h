#pragma once

#include "core/plan/preset/plan.h"
#include "core/workbench/study/selection.h"
#include "views/panels/arithmetic_form.h"
#include "views/panels/codec_form.h"

namespace kvlens {

/// The codecs and the arithmetic of all layers, of those highlighted in the layer table, or of one
/// head.
class CodecEditor : public QWidget {
  Q_OBJECT

 public:
  CodecEditor();
  void present(const Preset& preset, const ModelShape& shape, const Plan& plan,
               std::vector<LayerIndex> highlighted);
  void select_head(const Selection& selection);
  /// From now on, edits are for the selected head.
  void edit_head();

 signals:
  void edit_requested(const kvlens::Preset& preset, const QString& description, bool continuous);

 private:
  enum Scope { kAllLayers, kHighlightedLayers, kSelectedHead };

  bool edits_all() const { return scope_->currentIndex() == kAllLayers; }
  bool edits_head() const { return scope_->currentIndex() == kSelectedHead; }
  Preset edited(Side side, const Codec& codec) const;
  /// Those that an edit would change.
  std::vector<LayerPlan> layers_in_scope() const;
  void show_codecs();

  Preset preset_;
  ModelShape shape_;
  Plan plan_;
  std::vector<LayerIndex> highlighted_;
  CacheSlot slot_{};
  int kv_head_ = 0;
  QComboBox* scope_ = named("codec_scope", new QComboBox);
  BySide<CodecForm*> forms_;
  ArithmeticForm* arithmetic_ = new ArithmeticForm;
};

}  // namespace kvlens
