#include "views/panels/diff_question.h"

#include <QDialog>
#include <QDialogButtonBox>

#include "views/widgets.h"

namespace kvlens {

void ask_to_apply(QWidget* parent, const QString& file, const QString& diff,
                  const std::function<void()>& apply) {
  auto* dialog = new QDialog(parent);
  dialog->setAttribute(Qt::WA_DeleteOnClose);
  dialog->setWindowTitle("Edit the config");
  QPlainTextEdit* box = named("asked_diff", code_box());
  box->setReadOnly(true);
  box->setPlainText(diff);
  auto* buttons = new QDialogButtonBox(QDialogButtonBox::Cancel);
  named("apply_asked_diff", buttons->addButton("Apply this diff", QDialogButtonBox::AcceptRole));
  auto* column = new QVBoxLayout(dialog);
  column->addWidget(plain_label(file + " exists. Only these lines will change."));
  column->addWidget(box);
  column->addWidget(buttons);
  dialog->resize(120 * box->fontMetrics().averageCharWidth(), 20 * box->fontMetrics().height());
  QObject::connect(buttons, &QDialogButtonBox::rejected, dialog, &QDialog::reject);
  QObject::connect(buttons, &QDialogButtonBox::accepted, dialog, &QDialog::accept);
  QObject::connect(dialog, &QDialog::accepted, parent, apply);
  dialog->open();
}

}  // namespace kvlens
