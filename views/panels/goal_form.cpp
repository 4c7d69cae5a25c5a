#include "views/panels/goal_form.h"

#include <QFormLayout>
#include <QRegularExpression>

#include "core/base/error.h"
#include "core/plan/preset/preset_library.h"
#include "core/runtime/codec/codec_table.h"
#include "core/workbench/display/format.h"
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
constexpr auto kBudgetFields = std::to_array<BudgetField>({{"bits per value", 4.5, 64, 3},
                                                           {"GiB per sequence", 1, 1e6, 6},
                                                           {"nats of KL", 0.01, 100, 6}});
constexpr int kMostTrialTokens = 99999;
constexpr int kMostTrials = 1000000;
constexpr int kContextForGibibytes = 32768;
constexpr std::array kTrialTypes{DType::float32, DType::bfloat16, DType::float16};

/// The items of the box that says which codecs may be chosen.
enum CodecChoice { kAnyCodecs, kActiveCodecs, kListedCodecs };

/// Every name that may stand in the list of candidates, with its codecs. The first match counts.
std::vector<std::pair<std::string, BySide<Codec>>> candidate_names(std::span<const Preset> compared,
                                                                   const ModelShape& shape) {
  std::vector<std::pair<std::string, BySide<Codec>>> names;
  for (const Preset& preset : builtin_presets(shape))
    names.emplace_back(preset.name, preset.codecs);
  for (const auto& [name, codec] : codec_table()) names.push_back({name, {codec, codec}});
  for (size_t i = 0; i < compared.size(); ++i)
    names.emplace_back(preset_letter(i), compared[i].codecs);
  return names;
}

std::vector<BySide<Codec>> read_candidates(const QString& list, std::span<const Preset> compared,
                                           const ModelShape& shape) {
  static const QRegularExpression separators(R"([,\s]+)");
  const auto names = candidate_names(compared, shape);
  std::vector<BySide<Codec>> candidates;
  for (const QString& item : list.split(separators, Qt::SkipEmptyParts)) {
    const auto found = std::ranges::find_if(names, [&](const auto& name) {
      return item.compare(text(name.first), Qt::CaseInsensitive) == 0;
    });
    if (found == names.end()) {
      throw InputError(
          "Codecs: '{}' is not a codec, a built-in preset or the letter of a compared preset.",
          item.toStdString());
    }
    candidates.push_back(found->second);
  }
  if (candidates.empty()) throw InputError("List the codecs to choose among, such as q8_0, q4_0.");
  return candidates;
}

}  // namespace

GoalForm::GoalForm() {
  codecs_->addItems({"any codecs", "the preset's codecs", "these codecs:"});
  engine_->addItem("for no particular engine");
  for (const Engine* engine : engines()) engine_->addItem("for " + text(engine->title));
  for (const BudgetField& field : kBudgetFields) kind_->addItem(field.title);
  limit_->setStepType(QAbstractSpinBox::AdaptiveDecimalStepType);
  context_->setSpecialValueText("the trial length");
  trials_->setRange(1, kMostTrials);
  trials_->setValue(kDefaultTrials);
  trials_->setSuffix(" trials");
  trials_->setKeyboardTracking(false);
  tokens_->setRange(kFewestTrialTokens, kMostTrialTokens);
  tokens_->setSingleStep(256);
  dtype_->addItem("the default dtype");
  for (const DType dtype : kTrialTypes) dtype_->addItem(text(name_of(dtype)));
  candidates_->setPlaceholderText("q8_0, q4_0");
  pins_->setPlaceholderText("none");
  show_budget_kind();
  explain();
  lay_out();

  connect(codecs_, &QComboBox::currentIndexChanged, this,
          [this](int choice) { candidates_->setVisible(choice == kListedCodecs); });
  connect(kind_, &QComboBox::currentIndexChanged, this, &GoalForm::show_budget_kind);
  for (QComboBox* box : {codecs_, engine_, kind_, dtype_})
    connect(box, &QComboBox::currentIndexChanged, this, &GoalForm::changed);
  connect(limit_, &QDoubleSpinBox::valueChanged, this, &GoalForm::changed);
  for (QSpinBox* box : std::array<QSpinBox*, 3>{tokens_, context_, trials_})
    connect(box, &QSpinBox::valueChanged, this, &GoalForm::changed);
  for (QLineEdit* box : {pins_, candidates_})
    connect(box, &QLineEdit::textChanged, this, &GoalForm::changed);
}

void GoalForm::explain() {
  codecs_->setToolTip(
      "Which codecs a layer may get. With the active preset's codecs, the search chooses only the "
      "layers to ignore.");
  candidates_->setToolTip(
      "A comma-separated list of codecs, built-in presets or letters of compared presets");
  engine_->setToolTip(
      "The engine that must be able to serve the plan. Without an engine, the search uses KV "
      "Lens's own codecs. They have the lowest error for their size, but no engine serves them.");
  context_->setToolTip("The sequence length that the budget is for");
  trials_->setToolTip(
      "A trial runs the model with one layer's keys or values quantized. Each layer's keys and "
      "values get at least one.");
  tokens_->setToolTip("The length of each trial. Changing it restarts all measurements.");
  dtype_->setToolTip(
      "The dtype to run the model in. The default is the dtype that it was loaded in, except that "
      "a large model on a GPU uses float16 instead of float32.");
  pins_->setToolTip(
      "Layers that keep the active preset's codecs, such as 0, -1, 10-12. You can also click a "
      "layer in the chart of bits by layer.");
}

void GoalForm::lay_out() {
  auto* form = new QFormLayout(this);
  form->setContentsMargins(0, 0, 0, 0);
  form->addRow("Search", row_of({codecs_, candidates_, engine_, nullptr}));
  form->addRow("At most",
               row_of({limit_, kind_, new QLabel("at a context of"), context_, nullptr}));
  form->addRow("Run up to",
               row_of({trials_, new QLabel("of"), tokens_, new QLabel("in"), dtype_, nullptr}));
  form->addRow("Pin layers", pins_);
  candidates_->hide();
}

void GoalForm::show_budget_kind() {
  const BudgetField& field = kBudgetFields[kind_->currentIndex()];
  limit_->setDecimals(field.decimals);
  limit_->setRange(0, field.most);
  limit_->setValue(field.initial);
  if (kind_->currentIndex() == static_cast<int>(Budget::Kind::gibibytes) && context_->value() == 0)
    context_->setValue(kContextForGibibytes);
}

TrialSettings GoalForm::trial_settings() const {
  const int type = dtype_->currentIndex();
  return {tokens_->value(), type > 0 ? std::optional(kTrialTypes[type - 1]) : std::nullopt};
}

TuneRequest GoalForm::request(std::span<const Preset> compared, int active,
                              const ModelShape& shape) const {
  const Preset& preset = compared[active];
  Scope scope;
  if (engine_->currentIndex() > 0) scope.engine = engines()[engine_->currentIndex() - 1];
  if (scope.engine == nullptr) scope.keep = preset.keep;  // no engine has such a setting
  if (codecs_->currentIndex() == kActiveCodecs) scope.base.emplace(preset).ignore.clear();
  if (codecs_->currentIndex() == kListedCodecs)
    scope.candidates = read_candidates(candidates_->text(), compared, shape);
  try {
    add_pins(scope, std::array{Pin{parse_layer_list(pins_->text().toStdString()), preset}}, shape);
  } catch (const InputError& error) {
    throw InputError("Pins: {}", error.what());
  }
  const Budget budget{static_cast<Budget::Kind>(kind_->currentIndex()), limit_->value()};
  return {{}, {scope, budget, context_->value(), trials_->value()}, trial_settings()};
}

void GoalForm::set_goal(const Goal& goal, std::span<const Preset> compared,
                        const ModelShape& shape) {
  const QSignalBlocker quiet(this);
  const auto names = candidate_names(compared, shape);
  QStringList listed;
  for (const BySide<Codec>& codecs : goal.scope.candidates) {
    const auto found = std::ranges::find(names, codecs, &decltype(names)::value_type::second);
    listed << text(found != names.end() ? found->first : label_of(codecs.key));
  }
  candidates_->setText(listed.join(", "));
  codecs_->setCurrentIndex(goal.scope.base    ? kActiveCodecs
                           : listed.isEmpty() ? kAnyCodecs
                                              : kListedCodecs);
  trials_->setValue(goal.trials);
  engine_->setCurrentIndex(goal.scope.engine == nullptr
                               ? 0
                               : engine_->findText("for " + text(goal.scope.engine->title)));
  kind_->setCurrentIndex(static_cast<int>(goal.budget.kind));
  limit_->setValue(goal.budget.limit);
  context_->setValue(static_cast<int>(goal.context));
  std::vector<LayerIndex> layers;
  layers.reserve(goal.scope.pins.size());
  for (const auto& [layer, codecs] : goal.scope.pins) layers.push_back(layer);
  pins_->setText(text(to_text(layer_list_of(layers))));
}

std::vector<LayerIndex> GoalForm::pinned(const ModelShape& shape) const {
  try {
    return matches(parse_layer_list(pins_->text().toStdString()), shape);
  } catch (const InputError&) {
    return {};
  }
}

void GoalForm::toggle_pin(LayerIndex layer, const ModelShape& shape) {
  std::vector<LayerIndex> layers = pinned(shape);
  if (std::erase(layers, layer) == 0) layers.insert(std::ranges::upper_bound(layers, layer), layer);
  pins_->setText(text(to_text(layer_list_of(layers))));
}

}  // namespace kvlens
