#include "views/panels/name_dialog.h"

#include <QDialog>
#include <QDialogButtonBox>
#include <QLineEdit>

#include "core/base/error.h"
#include "views/widgets.h"

namespace kvlens {
namespace {

constexpr int kLettersOfAName = 64;

}  // namespace

void ask_for_name(QWidget* parent, const QString& title, const QString& name,
                  const std::function<void(const QString&)>& apply) {
  auto* dialog = named("name_dialog", new QDialog(parent));
  dialog->setAttribute(Qt::WA_DeleteOnClose);
  dialog->setWindowTitle(title);
  auto* field = named("new_name", new QLineEdit(name));
  field->setMinimumWidth(kLettersOfAName * field->fontMetrics().averageCharWidth());
  field->selectAll();
  auto* label = new QLabel("&Name");
  label->setBuddy(field);
  auto* refusal = named("name_fault", new Notice(Notice::Tone::error));
  auto* buttons = new QDialogButtonBox(QDialogButtonBox::Cancel);
  auto* column = new QVBoxLayout(dialog);
  column->setSizeConstraint(QLayout::SetFixedSize);
  column->addLayout(row_of({label, field}));
  column->addWidget(refusal);
  column->addWidget(buttons);
  buttons->addButton("Rename", QDialogButtonBox::AcceptRole)->setDefault(true);

  QObject::connect(field, &QLineEdit::textEdited, refusal, [refusal] { refusal->set_message({}); });
  QObject::connect(buttons, &QDialogButtonBox::rejected, dialog, &QDialog::reject);
  QObject::connect(buttons, &QDialogButtonBox::accepted, dialog, [=] {
    try {
      apply(field->text());
      dialog->accept();
    } catch (const InputError& error) {
      refusal->set_message(error.what());
      field->setFocus();
    }
  });
  dialog->open();
}

}  // namespace kvlens
