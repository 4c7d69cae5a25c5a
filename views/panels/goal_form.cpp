#include "views/panels/goal_form.h"

#include "core/base/error.h"
#include "views/wording.h"

namespace kvlens {
namespace {

struct BudgetField {
  const char* title;
  double initial;
  double most;
  int decimals;
};
// In the order of `Budget::Kind`.
constexpr auto kBudgetFields = std::to_array<BudgetField>(
    {{"bits a value", 4.5, 64, 3}, {"GiB", 1, 1e6, 6}, {"nats of KL", 0.01, 100, 6}});
constexpr int kMostTrialTokens = 99999;
constexpr int kContextForGibibytes = 32768;

}  // namespace

GoalForm::GoalForm() {
  codecs_->addItems({"any codecs", "the preset's codecs"});
  codecs_->setToolTip("With the active preset's codecs, only the layers to ignore are chosen");
  engine_->addItem("for no engine");
  for (const Engine* engine : engines()) engine_->addItem("for " + text(engine->title));
  engine_->setToolTip(
      "With no engine, any codecs are KV Lens's own: the best for their size, but served by none");
  for (const BudgetField& field : kBudgetFields) kind_->addItem(field.title);
  limit_->setStepType(QAbstractSpinBox::AdaptiveDecimalStepType);
  tokens_->setRange(kFewestTrialTokens, kMostTrialTokens);
  tokens_->setSingleStep(256);
  tokens_->setSuffix(" tokens");
  tokens_->setKeyboardTracking(false);
  tokens_->setToolTip("The length of each trial. Another length starts all measurements anew.");
  context_->setRange(0, kMaxTokens);
  context_->setSpecialValueText("the trials' length");
  context_->setSuffix(" tokens");
  context_->setToolTip("The length of the sequence at which sizes count");
  pins_->setPlaceholderText("no layers");
  pins_->setToolTip(
      "Layers such as 0, -1, 10-12, which stay as the active preset has them. A click in the chart "
      "of its bits pins a "
      "layer too.");
  show_budget_kind();

  auto* column = new QVBoxLayout(this);
  column->setContentsMargins(0, 0, 0, 0);
  column->addLayout(
      row_of({new QLabel("Search"), codecs_, engine_, new QLabel("on"), tokens_, nullptr}));
  column->addLayout(row_of({new QLabel("At most"), limit_, kind_, new QLabel("at"), context_,
                            new QLabel(" Pin"), pins_}));

  connect(kind_, &QComboBox::currentIndexChanged, this, &GoalForm::show_budget_kind);
  for (QComboBox* box : {codecs_, engine_, kind_})
    connect(box, &QComboBox::currentIndexChanged, this, &GoalForm::changed);
  connect(limit_, &QDoubleSpinBox::valueChanged, this, &GoalForm::changed);
  for (QSpinBox* box : {tokens_, context_})
    connect(box, &QSpinBox::valueChanged, this, &GoalForm::changed);
  connect(pins_, &QLineEdit::textChanged, this, &GoalForm::changed);
}

void GoalForm::show_budget_kind() {
  const BudgetField& field = kBudgetFields[kind_->currentIndex()];
  limit_->setDecimals(field.decimals);
  limit_->setRange(0, field.most);
  limit_->setValue(field.initial);
  if (kind_->currentIndex() == static_cast<int>(Budget::Kind::gibibytes) && context_->value() == 0)
    context_->setValue(kContextForGibibytes);
}

Goal GoalForm::goal(const Preset& active, const ModelShape& shape) const {
  Goal goal{
      {}, {static_cast<Budget::Kind>(kind_->currentIndex()), limit_->value()}, context_->value()};
  Scope& scope = goal.scope;
  if (engine_->currentIndex() > 0) scope.engine = engines()[engine_->currentIndex() - 1];
  if (scope.engine == nullptr) scope.keep = active.keep;  // no engine has such a setting
  if (codecs_->currentIndex() == 1) {
    scope.base = active;
    scope.base->ignore.clear();
  }
  const std::vector<int> layers = matches(parse_layer_list(pins_->text().toStdString()), shape);
  for (const LayerPlan& layer : resolve(active, shape).layers) {
    if (std::ranges::binary_search(layers, layer.shape.index))
      scope.pins[layer.shape.index] = layer.codecs_in_use();
  }
  return goal;
}

void GoalForm::set_goal(const Goal& goal) {
  const QSignalBlocker quiet(this);
  codecs_->setCurrentIndex(goal.scope.base ? 1 : 0);
  engine_->setCurrentIndex(goal.scope.engine == nullptr
                               ? 0
                               : engine_->findText("for " + text(goal.scope.engine->title)));
  kind_->setCurrentIndex(static_cast<int>(goal.budget.kind));
  limit_->setValue(goal.budget.limit);
  context_->setValue(static_cast<int>(goal.context));
  std::vector<int> layers;
  layers.reserve(goal.scope.pins.size());
  for (const auto& [layer, codecs] : goal.scope.pins) layers.push_back(layer);
  pins_->setText(text(to_text(layer_list_of(layers))));
}

std::vector<int> GoalForm::pinned(const ModelShape& shape) const {
  try {
    return matches(parse_layer_list(pins_->text().toStdString()), shape);
  } catch (const InputError&) {
    return {};
  }
}

void GoalForm::toggle_pin(int layer, const ModelShape& shape) {
  std::vector<int> layers = pinned(shape);
  if (std::erase(layers, layer) == 0) layers.insert(std::ranges::upper_bound(layers, layer), layer);
  pins_->setText(text(to_text(layer_list_of(layers))));
}

}  // namespace kvlens
