#include "views/panels/option_form.h"

#include <QCheckBox>
#include <QComboBox>
#include <QDoubleSpinBox>
#include <QFormLayout>

#include "core/runtime/codec/codec_options.h"
#include "views/panels/codec_titles.h"
#include "views/widgets.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kRealDecimals = 4;

template <typename Changed>
QWidget* make_field(const CodecOption& option, Changed changed) {
  if (option.field.kind == OptionKind::flag) {
    auto* box = new QCheckBox;
    QObject::connect(box, &QCheckBox::clicked, box, [changed](bool on) { changed(on ? 1 : 0); });
    return box;
  }
  if (option.field.kind == OptionKind::choice) {
    auto* box = new QComboBox;
    box->addItems(choice_titles(option));
    QObject::connect(box, &QComboBox::activated, box, changed);
    return box;
  }
  auto* box = new QDoubleSpinBox;
  box->setDecimals(option.field.kind == OptionKind::real ? kRealDecimals : 0);
  box->setRange(option.least, option.most);
  box->setKeyboardTracking(false);
  QObject::connect(box, &QDoubleSpinBox::valueChanged, box, changed);
  return box;
}

}  // namespace

OptionForm::OptionForm() {
  auto* form = new QFormLayout(this);
  form->setVerticalSpacing(3);
  for (const CodecOption& option : codec_options()) {
    if (option.is_primary) continue;
    fields_.push_back(make_field(option, [this, &option](double value) {
      Codec codec = codec_;
      option.set(codec, value);
      emit edited(nearest_valid(codec));
    }));
    fields_.back()->setObjectName(text(option.key));
    form->addRow(title_of(option), fields_.back());
    for (QWidget* part : {fields_.back(), form->labelForField(fields_.back())}) {
      part->setToolTip(codec_help(text(option.help) + ".", option.key));
      set_disabled_reason(part, requirement_of(option));
    }
  }
}

void OptionForm::present(const Codec& codec) {
  codec_ = codec;
  auto next = fields_.begin();
  for (const CodecOption& option : codec_options()) {
    if (option.is_primary) continue;
    QWidget* field = *next++;
    const double value = option.get(codec);
    const QSignalBlocker quiet(field);
    if (auto* box = qobject_cast<QCheckBox*>(field)) box->setChecked(value != 0);
    if (auto* box = qobject_cast<QComboBox*>(field)) box->setCurrentIndex(static_cast<int>(value));
    if (auto* box = qobject_cast<QDoubleSpinBox*>(field)) box->setValue(value);
    for (QWidget* part : {field, static_cast<QFormLayout*>(layout())->labelForField(field)})
      part->setEnabled(option.applies(codec));
  }
}

}  // namespace kvlens
