#pragma once

#include "core/plan/preset/plan.h"
#include "views/panels/arithmetic_form.h"
#include "views/panels/codec_form.h"

namespace kvlens {

/// The codecs and the arithmetic of all layers, or of those highlighted in the layer table.
class CodecEditor : public QWidget {
  Q_OBJECT

 public:
  CodecEditor();
  void present(const Preset& preset, const ModelShape& shape, const Plan& plan,
               std::vector<LayerIndex> highlighted);

 signals:
  void edit_requested(const kvlens::Preset& preset, const QString& description, bool continuous);

 private:
  bool edits_all() const { return scope_->currentIndex() == 0; }
  void show_codecs();

  Preset preset_;
  ModelShape shape_;
  Plan plan_;
  std::vector<LayerIndex> highlighted_;
  QComboBox* scope_ = named("codec_scope", new QComboBox);
  BySide<CodecForm*> forms_;
  ArithmeticForm* arithmetic_ = new ArithmeticForm;
};

}  // namespace kvlens
