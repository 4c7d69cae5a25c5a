#pragma once

#include <QButtonGroup>
#include <QComboBox>

#include "core/workbench/study/selection.h"
#include "views/widgets.h"

namespace kvlens {

/// Shows the shared selection, and changes it from the keyboard as well.
class SelectionBar : public QWidget {
  Q_OBJECT

 public:
  SelectionBar();
  void present(const ModelShape& shape, const Selection& selection, bool has_queries,
               bool has_output_kl);

 signals:
  void selection_requested(const kvlens::Selection& selection);

 private:
  Selection selection_;
  QComboBox* layer_ = named("layer", new QComboBox);
  QComboBox* head_ = named("head", new QComboBox);
  QComboBox* metric_ = named("metric", new QComboBox);
  QButtonGroup* sides_ = new QButtonGroup(this);
};

}  // namespace kvlens
