#include "views/panels/preset_panel.h"

#include <QMenu>

#include "core/plan/preset/preset_library.h"
#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {

PresetPanel::PresetPanel() : builtins_(builtin_presets()) {
  auto* additions = new QMenu(this);
  additions->setToolTipsVisible(true);
  additions->addAction("A copy of the active preset", this, &PresetPanel::copy_requested);
  additions->addAction("From a file…", this, &PresetPanel::add_file_requested);
  additions->addSeparator();
  for (const auto& [title, members] : preset_groups()) {
    QMenu* group = additions->addMenu(title);
    group->setToolTipsVisible(true);
    for (const size_t i : members) {
      group
          ->addAction(text(builtins_[i].name), this,
                      [this, i] { emit add_requested(builtins_[i]); })
          ->setToolTip(wrapping_tooltip(text(builtins_[i].description)));
    }
  }
  add_->setMenu(additions);
  add_->setToolTip("Compare up to four presets");
  rename_->setToolTip("Renames the active preset (F2)");
  // Narrower than usual, to leave the picker room.
  for (QPushButton* button : {add_, rename_, remove_}) {
    button->setFixedWidth(fontMetrics().horizontalAdvance(button->text()) +
                          (button == add_ ? 2 : 1) * fontMetrics().height());
  }
  picker_->setToolTip(wrapping_tooltip(
      "Replaces the active preset. Pick a built-in one, or type words to search for one. You can "
      "also type a codec, an engine's name for one, or a llama.cpp pair such as q8_0/q4_0."));
  picker_->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
  list_->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
  list_->setVerticalScrollBarPolicy(Qt::ScrollBarAlwaysOff);

  auto* column = new QVBoxLayout(this);
  column->setContentsMargins(0, 0, 0, 0);
  column->addWidget(list_);
  QHBoxLayout* buttons = row_of({picker_, add_, rename_, remove_});
  buttons->setStretch(0, 1);
  column->addLayout(buttons);

  connect(list_, &QListWidget::currentRowChanged, this, &PresetPanel::activated);
  connect(picker_, &TypedBox::entered, this, [this](const QString& name) {
    if (!name.isEmpty()) emit replace_requested(name);
  });
  connect(list_, &QListWidget::doubleClicked, this, &PresetPanel::rename_requested);
  connect(rename_, &QPushButton::clicked, this, &PresetPanel::rename_requested);
  connect(remove_, &QPushButton::clicked, this, &PresetPanel::remove_requested);
}

void PresetPanel::present(const QStringList& labels, int active, const Preset& preset,
                          const ModelShape& shape, bool has_room) {
  builtins_ = builtin_presets(shape);
  const QSignalBlocker quiet(list_);
  while (list_->count() > labels.size()) delete list_->item(list_->count() - 1);
  for (int i = 0; i < labels.size(); ++i) {
    if (i == list_->count()) list_->addItem("");
    list_->item(i)->setText(labels[i]);
    list_->item(i)->setIcon(theme::swatch(i));
  }
  list_->setCurrentRow(active);
  list_->setFixedHeight(list_->count() * list_->sizeHintForRow(0) + 2 * list_->frameWidth());
  list_->setToolTip(wrapping_tooltip(text(as_edited(preset, shape).description)));

  picker_->show_value(preset_named(preset.name, shape) == preset ? text(preset.name) : "");
  enable_if(add_, has_room, kNoRoomForAPreset);
  enable_if(remove_, labels.size() > 1, "The only preset cannot be removed.");
}

}  // namespace kvlens
