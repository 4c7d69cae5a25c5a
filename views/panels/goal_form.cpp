#include "views/panels/goal_form.h"

#include <QFormLayout>
#include <QRegularExpression>

#include "core/base/error.h"
#include "core/base/text.h"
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

/// The items of the box that says which codecs may be chosen.
enum CodecChoice { kAnyCodecs, kActiveCodecs, kListedCodecs };

/// The usual names of codecs. The first match counts.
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

/// By its letter among those being compared, or by any name that `--preset` takes.
Preset preset_called(const QString& name, std::span<const Preset> compared,
                     const ModelShape& shape) {
  for (int i = 0; i < std::ssize(compared); ++i) {
    if (name.toUpper() == letter_of(i)) return compared[i];
  }
  if (std::optional<Preset> named = preset_named(name.toLower().toStdString(), shape))
    return *std::move(named);
  throw InputError("'{}' is not a codec, a built-in preset or the letter of a compared preset.",
                   name.toStdString());
}

/// A name that `preset_called` takes for them, if there is one.
QString name_for(const BySide<Codec>& codecs, std::span<const Preset> compared,
                 const ModelShape& shape) {
  const auto names = candidate_names(compared, shape);
  const auto found = std::ranges::find(names, codecs, &decltype(names)::value_type::second);
  return text(found != names.end() ? found->first
                                   : label_of(codecs.key) + "/" + label_of(codecs.value));
}

std::vector<BySide<Codec>> read_candidates(const QString& list, std::span<const Preset> compared,
                                           const ModelShape& shape) {
  static const QRegularExpression separators(R"([,\s]+)");
  std::vector<BySide<Codec>> candidates;
  for (const QString& item : list.split(separators, Qt::SkipEmptyParts))
    candidates.push_back(preset_called(item, compared, shape).codecs);
  if (candidates.empty()) throw InputError("list those to choose among, such as q8_0, q4_0.");
  return candidates;
}

/// "LAYERS" or "LAYERS=PRESET", of which the box of pins has any number between semicolons.
struct PinEntry {
  QString layers;
  QString preset;  ///< empty for the active one

  LayerList list() const { return parse_layer_list(layers.toStdString()); }
};

std::vector<PinEntry> pin_entries(const QString& typed) {
  static const QRegularExpression with_preset(R"(^(.*)=\s*([\w./-]+)\s*$)");
  std::vector<PinEntry> entries;
  for (const QString& part : typed.split(';', Qt::SkipEmptyParts)) {
    const QRegularExpressionMatch match = with_preset.match(part);
    entries.push_back({(match.hasMatch() ? match.captured(1) : part).trimmed(), match.captured(2)});
  }
  return entries;
}

QString pins_text(const std::map<QString, std::vector<LayerIndex>>& layers_by_preset) {
  QStringList parts;
  for (const auto& [preset, layers] : layers_by_preset)
    parts << text(to_text(layer_list_of(layers))) + (preset.isEmpty() ? "" : "=" + preset);
  return parts.join("; ");
}

/// Each pinned layer's preset, as far as the entries can be read.
std::map<LayerIndex, QString> pinned_presets(const QString& typed, const ModelShape& shape) {
  std::map<LayerIndex, QString> presets;
  for (const PinEntry& entry : pin_entries(typed)) {
    try {
      for (const LayerIndex layer : matches(entry.list(), shape)) presets[layer] = entry.preset;
    } catch (const InputError&) {  // `GoalForm::scope` reports it
    }
  }
  return presets;
}

}  // namespace

GoalForm::GoalForm() {
  codecs_->addItems({"any codecs", "the preset's codecs", "these codecs:"});
  for (const BudgetField& field : kBudgetFields) kind_->addItem(field.title);
  limit_->setStepType(QAbstractSpinBox::AdaptiveDecimalStepType);
  chooses_keep_->setChecked(true);
  trials_->setRange(0, kMostTrials);
  trials_->setSpecialValueText("the usual trials");
  trials_->setSuffix(" trials");
  trials_->setKeyboardTracking(false);
  tokens_->setRange(kFewestTrialTokens, kMostTrialTokens);
  tokens_->setSingleStep(256);
  candidates_->setPlaceholderText("q8_0, q4_0");
  pins_->setPlaceholderText("none; for example 0, -1; 10-12=fp8");
  show_budget_kind();
  explain();
  lay_out();

  connect(codecs_, &QComboBox::currentIndexChanged, this,
          [this](int choice) { candidates_->setVisible(choice == kListedCodecs); });
  connect(kind_, &QComboBox::currentIndexChanged, this, &GoalForm::show_budget_kind);
  for (QComboBox* box : std::array<QComboBox*, 3>{codecs_, kind_, dtype_})
    connect(box, &QComboBox::currentIndexChanged, this, &GoalForm::changed);
  connect(chooses_keep_, &QCheckBox::toggled, this, &GoalForm::changed);
  connect(limit_, &QDoubleSpinBox::valueChanged, this, &GoalForm::changed);
  for (QSpinBox* box : std::array<QSpinBox*, 2>{tokens_, trials_})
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
      "The deployment's engine must be able to serve the plan. By default, and with no engine, the "
      "search uses KV Lens's own codecs. They have the lowest error for their size, and vLLM "
      "serves them with KV Lens's plugin.");
  context_->setToolTip("The budget holds at the deployment's context");
  trials_->setToolTip(
      "A trial runs the model with some layers' keys or values quantized, to correct the "
      "gradients' predictions. The usual number is 180 on a GPU, and about 7 on a CPU.");
  chooses_keep_->setToolTip(
      "The search picks how many first and last tokens stay unquantized, and counts their bytes. "
      "Without this, it takes the active preset's.");
  tokens_->setToolTip("The length of each trial. Changing it restarts all measurements.");
  dtype_->setToolTip(
      "The dtype to run the model in. The default is the dtype that it was loaded in, except that "
      "a large model on a GPU uses float16 instead of float32.");
  pins_->setToolTip(
      "Layers that keep the active preset's codecs, such as 0, -1, or another preset's, such as "
      "10-12=fp8. Put a semicolon between entries. You can also click a layer in the chart of bits "
      "by layer.");
}

void GoalForm::lay_out() {
  auto* form = new QFormLayout(this);
  form->setContentsMargins(0, 0, 0, 0);
  QHBoxLayout* search = row_of({codecs_, candidates_, engine_});
  search->setStretch(2, 1);
  form->addRow("Search", search);
  form->addRow("At most", row_of({limit_, kind_, context_, nullptr}));
  form->addRow("", chooses_keep_);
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
}

void GoalForm::show_deployment(const Engine* engine, int64_t context) {
  engine_->setText(engine != nullptr
                       ? "for " + text(engine->title)
                       : "with no engine. To tune for one, pick it in the bar above.");
  enable_if(chooses_keep_, Scope{engine}.mixes_freely() && codecs_->currentIndex() == kAnyCodecs,
            "Only a search of any codecs, for the plugin or with no engine, can choose these.");
  context_->setText("at a context of " + in_kibi(context) + " tokens");
}

TrialSettings GoalForm::trial_settings() const { return {tokens_->value(), dtype_->dtype()}; }

Scope GoalForm::scope(std::span<const Preset> compared, int active, const ModelShape& shape,
                      std::vector<std::string>& warnings) const {
  Scope scope;
  scope.chooses_first = scope.chooses_last = chooses_keep_->isChecked();
  if (codecs_->currentIndex() == kActiveCodecs) scope.base.emplace(compared[active]).ignore.clear();
  const char* field = "Codecs";
  try {
    if (codecs_->currentIndex() == kListedCodecs)
      scope.candidates = read_candidates(candidates_->text(), compared, shape);
    field = "Pins";
    std::vector<Pin> pins;
    for (const PinEntry& entry : pin_entries(pins_->text())) {
      Pin& pin = pins.emplace_back(Pin{entry.list(), compared[active]});
      if (entry.preset.isEmpty()) continue;
      // A layer gets a named preset's codecs even if that preset would ignore it.
      pin.preset = preset_called(entry.preset, compared, shape);
      pin.preset.ignore.clear();
    }
    warnings = add_pins(scope, pins, shape);
  } catch (const InputError& error) {
    throw InputError("{}: {}", field, error.what());
  }
  return scope;
}

void GoalForm::set_goal(const Goal& goal, std::span<const Preset> compared, int active,
                        const ModelShape& shape) {
  const QSignalBlocker quiet(this);
  QStringList listed;
  for (const BySide<Codec>& codecs : goal.scope.candidates)
    listed << name_for(codecs, compared, shape);
  candidates_->setText(listed.join(", "));
  codecs_->setCurrentIndex(goal.scope.base    ? kActiveCodecs
                           : listed.isEmpty() ? kAnyCodecs
                                              : kListedCodecs);
  trials_->setValue(goal.trials);
  chooses_keep_->setChecked(goal.scope.chooses_last);
  kind_->setCurrentIndex(static_cast<int>(goal.budget.kind));
  limit_->setValue(goal.budget.limit);
  std::map<QString, std::vector<LayerIndex>> layers;
  for (const LayerPlan& layer :
       resolve(compared.empty() ? Preset() : compared[active], shape).layers) {
    const auto pin = goal.scope.pins.find(layer.shape.index);
    if (pin == goal.scope.pins.end()) continue;
    const bool is_active = !compared.empty() && pin->second == layer.codecs_in_use();
    layers[is_active ? "" : name_for(pin->second, compared, shape)].push_back(pin->first);
  }
  pins_->setText(pins_text(layers));
}

std::vector<LayerIndex> GoalForm::pinned(const ModelShape& shape) const {
  std::vector<LayerIndex> layers;
  for (const auto& [layer, preset] : pinned_presets(pins_->text(), shape)) layers.push_back(layer);
  return layers;
}

void GoalForm::toggle_pin(LayerIndex layer, const ModelShape& shape) {
  std::map<LayerIndex, QString> presets = pinned_presets(pins_->text(), shape);
  if (presets.erase(layer) == 0) presets[layer] = "";
  std::map<QString, std::vector<LayerIndex>> layers;
  for (const auto& [index, preset] : presets) layers[preset].push_back(index);
  pins_->setText(pins_text(layers));
}

}  // namespace kvlens
