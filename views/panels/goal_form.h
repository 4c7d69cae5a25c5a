#pragma once

#include <QCheckBox>
#include <QDoubleSpinBox>
#include <QLineEdit>

#include "core/workbench/requests.h"
#include "views/panels/dtype_box.h"
#include "views/panels/token_box.h"
#include "views/widgets.h"

namespace kvlens {

/// What to search for: the codecs, the budget, the trials and the pinned layers.
class GoalForm : public QWidget {
  Q_OBJECT

 public:
  GoalForm();

  /// The codecs and the pins, with `warnings` about the latter. Throws `InputError` if the list of
  /// pins or of candidates cannot be read.
  Scope scope(std::span<const Preset> compared, int active, const ModelShape& shape,
              std::vector<std::string>& warnings) const;
  Budget budget() const {
    return {static_cast<Budget::Kind>(kind_->currentIndex()), limit_->value()};
  }
  int trials() const { return trials_->value(); }
  /// Names what the goal takes from the deployment. `engine` may be null.
  void show_deployment(const Engine* engine, int64_t context);
  TrialSettings trial_settings() const;
  void set_trial_tokens(int64_t tokens) { tokens_->setValue(static_cast<int>(tokens)); }
  /// Shows the goal of a saved search. It emits nothing.
  void set_goal(const Goal& goal, std::span<const Preset> compared, int active,
                const ModelShape& shape);
  /// As far as the list can be read.
  std::vector<LayerIndex> pinned(const ModelShape& shape) const;
  void toggle_pin(LayerIndex layer, const ModelShape& shape);

 signals:
  void changed();

 private:
  void explain();
  void lay_out();
  void show_budget_kind();

  QComboBox* codecs_ = named("tune_codecs", new QComboBox);
  QLabel* engine_ = named("tune_engine", plain_label());
  QLineEdit* candidates_ = named("tune_candidates", new QLineEdit);
  QCheckBox* chooses_keep_ = named("tune_keep", new QCheckBox("Choose the unquantized tokens too"));
  QSpinBox* trials_ = named("tune_trials", new QSpinBox);
  DTypeBox* dtype_ = named("tune_dtype", new DTypeBox("the default dtype"));
  TokenBox* tokens_ = named("tune_tokens", new TokenBox);
  QDoubleSpinBox* limit_ = named("tune_limit", new QDoubleSpinBox);
  QComboBox* kind_ = named("tune_budget", new QComboBox);
  QLabel* context_ = named("tune_context", new QLabel);
  QLineEdit* pins_ = named("tune_pins", new QLineEdit);
};

}  // namespace kvlens
