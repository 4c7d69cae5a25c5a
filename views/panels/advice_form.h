#pragma once

#include <QDoubleSpinBox>

#include "core/measure/advice/advice.h"
#include "views/panels/token_box.h"
#include "views/widgets.h"

namespace kvlens {

/// What to ask advice for: the goal, and what runs today.
class AdviceForm : public QWidget {
  Q_OBJECT

 public:
  AdviceForm();

  AdviceGoal goal() const;
  /// The compared preset that runs today; nothing for an unquantized cache.
  std::optional<int> today() const;
  std::optional<int64_t> tokens() const { return tokens_->count(); }

  // These emit nothing.
  void set_goal(const AdviceGoal& goal);
  void set_today(std::optional<int> preset);
  void offer_presets(const QStringList& labels);  ///< with none of them as today's

 signals:
  void changed();

 private:
  void show_goal_kind();

  QComboBox* kind_ = named("advice_goal", new QComboBox);
  QDoubleSpinBox* capacity_ = named("advice_capacity", new QDoubleSpinBox);
  QDoubleSpinBox* max_kl_ = named("advice_max_kl", new QDoubleSpinBox);
  QComboBox* today_ = named("advice_today", new QComboBox);
  TokenBox* tokens_ = named("advice_tokens", new TokenBox);
};

}  // namespace kvlens
