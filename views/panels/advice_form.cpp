#include "views/panels/advice_form.h"

#include <QGridLayout>

namespace kvlens {
namespace {

enum GoalKind { kMultipleOfToday, kDeploymentFits, kMostWithinKl };
constexpr double kUsualMultiple = 2;
constexpr double kUsualKlLimit = 0.01;

}  // namespace

AdviceForm::AdviceForm() {
  kind_->addItems({"More capacity than today", "Fit the deployment's sequences and context",
                   "The most capacity within a KL limit"});
  kind_->setToolTip(
      "The deployment above gives the engine, the GPUs, the context and the sequences");
  capacity_->setRange(0.01, 1000);
  capacity_->setSingleStep(0.25);
  capacity_->setValue(kUsualMultiple);
  capacity_->setSuffix(" times");
  capacity_->setToolTip("Room for this many times as many tokens as today");
  max_kl_->setDecimals(6);
  max_kl_->setRange(0, 100);
  max_kl_->setStepType(QAbstractSpinBox::AdaptiveDecimalStepType);
  max_kl_->setSpecialValueText("none");
  max_kl_->setToolTip("The mean KL must stay under this, even at the upper end of its interval");
  today_->setToolTip(
      "Gains and losses are counted against this. To add your engine's config, drop it on the "
      "window.");
  for (QComboBox* box : {kind_, today_}) {
    box->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
    box->setMinimumContentsLength(8);
  }
  tokens_->setSpecialValueText("the default");
  tokens_->setToolTip(
      "The scored tokens that judge each plan. The default is 4096 on a GPU, and else 2048.");
  offer_presets({});

  auto* grid = new QGridLayout(this);
  grid->setContentsMargins(0, 0, 0, 0);
  grid->setColumnStretch(1, 1);
  grid->addWidget(new QLabel("Goal"), 0, 0);
  QHBoxLayout* goal = row_of({kind_, capacity_});
  goal->setStretch(0, 1);
  grid->addLayout(goal, 0, 1);
  grid->addWidget(new QLabel("KL limit"), 0, 2);
  grid->addWidget(max_kl_, 0, 3);
  grid->addWidget(new QLabel("Today"), 1, 0);
  grid->addWidget(today_, 1, 1);
  grid->addWidget(new QLabel("Tokens"), 1, 2);
  grid->addWidget(tokens_, 1, 3);

  for (QDoubleSpinBox* box : {capacity_, max_kl_}) {
    box->setKeyboardTracking(false);
    connect(box, &QDoubleSpinBox::valueChanged, this, &AdviceForm::changed);
  }
  connect(tokens_, &QSpinBox::valueChanged, this, &AdviceForm::changed);
  connect(today_, &QComboBox::activated, this, &AdviceForm::changed);
  connect(kind_, &QComboBox::currentIndexChanged, this, [this] {
    show_goal_kind();
    emit changed();
  });
}

void AdviceForm::show_goal_kind() {
  capacity_->setVisible(kind_->currentIndex() == kMultipleOfToday);
  if (kind_->currentIndex() == kMostWithinKl && max_kl_->value() == 0)
    max_kl_->setValue(kUsualKlLimit);
}

AdviceGoal AdviceForm::goal() const {
  AdviceGoal goal{.seeks_most = kind_->currentIndex() == kMostWithinKl && max_kl_->value() > 0};
  if (kind_->currentIndex() == kMultipleOfToday) goal.capacity = capacity_->value();
  if (max_kl_->value() > 0) goal.max_kl = max_kl_->value();
  return goal;
}

std::optional<int> AdviceForm::today() const {
  return today_->currentIndex() > 0 ? std::optional(today_->currentIndex() - 1) : std::nullopt;
}

void AdviceForm::set_goal(const AdviceGoal& goal) {
  const QSignalBlocker quiet(this);
  capacity_->setValue(goal.capacity.value_or(kUsualMultiple));
  max_kl_->setValue(goal.max_kl.value_or(0));
  kind_->setCurrentIndex(goal.capacity     ? kMultipleOfToday
                         : goal.seeks_most ? kMostWithinKl
                                           : kDeploymentFits);
}

void AdviceForm::set_today(std::optional<int> preset) {
  today_->setCurrentIndex(preset.value_or(-1) + 1);
}

void AdviceForm::offer_presets(const QStringList& labels) {
  set_items(today_, QStringList{"An unquantized cache"} + labels, 0);
}

}  // namespace kvlens
