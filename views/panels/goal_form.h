#pragma once

#include <QDoubleSpinBox>
#include <QLineEdit>

#include "core/measure/tuning/goal.h"
#include "views/widgets.h"

namespace kvlens {

/// What to search for: the codecs, the engine, the budget and the pinned layers.
class GoalForm : public QWidget {
  Q_OBJECT

 public:
  GoalForm();

  /// The kept tokens, and the codecs of pinned layers, are the active preset's. Throws `InputError`
  /// if the list of pins cannot be read.
  Goal goal(const Preset& active, const ModelShape& shape) const;
  int64_t trial_tokens() const { return tokens_->value(); }
  void set_trial_tokens(int64_t tokens) { tokens_->setValue(static_cast<int>(tokens)); }
  /// Shows the goal of a saved search. It emits nothing.
  void set_goal(const Goal& goal);
  /// As far as the list can be read.
  std::vector<int> pinned(const ModelShape& shape) const;
  void toggle_pin(int layer, const ModelShape& shape);

 signals:
  void changed();

 private:
  void show_budget_kind();

  QComboBox* codecs_ = named("tune_codecs", new QComboBox);
  QComboBox* engine_ = named("tune_engine", new QComboBox);
  QSpinBox* tokens_ = named("tune_tokens", new QSpinBox);
  QDoubleSpinBox* limit_ = named("tune_limit", new QDoubleSpinBox);
  QComboBox* kind_ = named("tune_budget", new QComboBox);
  QSpinBox* context_ = named("tune_context", new QSpinBox);
  QLineEdit* pins_ = named("tune_pins", new QLineEdit);
};

}  // namespace kvlens
