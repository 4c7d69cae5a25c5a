#include "views/panels/export_panel.h"

#include <QTextBlock>

#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

/// A file of scales can be megabytes long.
constexpr int kMostCharactersShown = 6000;

/// Blue and red, which those who are colour-blind can tell apart.
void colour_diff(QPlainTextEdit& box, int lines) {
  QList<QTextEdit::ExtraSelection> marks;
  for (QTextBlock line = box.document()->begin(); line.isValid() && line.blockNumber() < lines;
       line = line.next()) {
    const QString words = line.text();
    const bool is_heading = words.startsWith("@@") || words.startsWith("+++ ") ||
                            (words.startsWith("--- ") && line.next().text().startsWith("+++ "));
    if (!is_heading && !words.startsWith('+') && !words.startsWith('-')) continue;
    QTextEdit::ExtraSelection& mark = marks.emplace_back();
    mark.cursor = QTextCursor(line);
    mark.format.setProperty(QTextFormat::FullWidthSelection, true);
    mark.format.setBackground(is_heading              ? theme::translucent(theme::kReference, 0.2)
                              : words.startsWith('+') ? theme::translucent(theme::series(0), 0.3)
                                                      : theme::translucent(theme::kError, 0.25));
    // A full-width mark covers only the row of its cursor, unless it spans the line break.
    if (line.next().isValid())
      mark.cursor.setPosition(line.next().position(), QTextCursor::KeepAnchor);
  }
  box.setExtraSelections(marks);
}

}  // namespace

void show_files(QPlainTextEdit& box, const Export& result) {
  const QString diff = text(diff_of(result));
  QStringList parts;
  if (!diff.isEmpty()) parts << diff;
  for (const ExportFile& file : result.files) {
    const QString name = text(file.path.filename().string());
    if (file.before == file.content) parts << name + " already has these settings.\n";
    if (file.before) continue;
    parts << (result.files.size() > 1 ? "── " + name + "\n" : "") +
                 (file.bytes ? "The plan's fits, in binary.\n" : "") +
                 text(std::string_view(file.content).substr(0, kMostCharactersShown)) +
                 (file.content.size() > kMostCharactersShown ? "…\n" : "");
  }
  box.setPlainText(parts.join('\n'));
  box.setPalette({});
  colour_diff(box, static_cast<int>(diff.count('\n')));
}

void show_preview(QPlainTextEdit& box, const ExportPreview& preview, const Engine& engine) {
  if (preview.result) return show_files(box, *preview.result);
  QPalette colours;  // whatever is not set here follows the theme
  colours.setColor(QPalette::Base, theme::translucent(theme::kWarning, 0.15));
  box.setExtraSelections({});
  box.setPlainText(text(refusal_of(engine, preview.blockers)));
  box.setPalette(colours);
}

ExportPanel::ExportPanel() {
  files_->setReadOnly(true);
  auto* button = named("open_export", new QPushButton("Export…"));
  auto* column = new QVBoxLayout(this);
  column->setContentsMargins(0, 4, 0, 0);
  column->addWidget(choice_);
  column->addWidget(files_, 1);
  column->addLayout(row_of({nullptr, button}));
  connect(choice_, &ExportChoiceBar::chosen, this, &ExportPanel::chosen);
  connect(button, &QPushButton::clicked, this, &ExportPanel::export_requested);
}

void ExportPanel::present(const ExportChoice& choice, const ExportPreview& preview) {
  choice_->present(choice, preview);
  show_preview(*files_, preview, *choice.engine);
}

}  // namespace kvlens
