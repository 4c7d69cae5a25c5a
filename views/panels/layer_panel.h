#pragma once

#include <QLineEdit>
#include <QSpinBox>
#include <QTreeView>

#include "core/deploy/deployment/deployment.h"
#include "core/workbench/study/selection.h"
#include "views/panels/layer_table_model.h"
#include "views/panels/token_box.h"
#include "views/widgets.h"

namespace kvlens {

/// The active preset's ignore list as text and as a table, always in step, and its kept tokens.
class LayerPanel : public QWidget {
  Q_OBJECT

 public:
  LayerPanel();

  void present_preset(const Preset& preset, const ModelShape& shape);
  /// `analysis` is of this plan, or null while it is being measured.
  void present_plan(const Plan& plan, const Deployment& deployment, const Analysis* analysis,
                    const Selection& selection, bool can_measure);

  /// Whether the typed ignore list has an error, and so is not the preset's.
  bool has_error() const { return !error_notice_->message().isEmpty(); }
  /// The indices of the highlighted rows' layers, ascending. A reader stands for its cache's owner.
  std::vector<LayerIndex> highlighted_layers() const;
  /// Asks to ignore them, or to quantize them if all are ignored.
  void toggle_highlighted();

 signals:
  /// Edits with the same `description` may merge into one undo step if `continuous`.
  void edit_requested(const kvlens::Preset& preset, const QString& description, bool continuous);
  /// `reader` is the layer itself, if it reads the cache of another.
  void layer_chosen(CacheSlot slot, std::optional<LayerIndex> reader);
  void highlight_changed();

 private:
  void apply_text();
  void show_matches();
  void narrow_patterns();

  Preset preset_;
  ModelShape shape_;
  bool typing_ = false;
  QLineEdit* ignore_ = named("ignore", new QLineEdit);
  QLabel* matches_ = named("ignore_matches", plain_label());
  Notice* error_notice_ = named("ignore_fault", new Notice(Notice::Tone::error));
  QPushButton* narrow_ = named("narrow_pattern", new QPushButton);
  QSpinBox* keep_first_ = named("keep_first", new TokenBox);
  QSpinBox* keep_last_ = named("keep_last", new TokenBox);
  LayerTableModel* model_ = new LayerTableModel(this);
  QTreeView* table_ = named("layers", new QTreeView);
  Notice* warnings_ = named("warnings", new Notice(Notice::Tone::warning));
};

}  // namespace kvlens
