#include "views/panels/audit_panel.h"

#include <filesystem>

#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

QString name_of(const std::string& path) {
  return text(std::filesystem::path(path).filename().string());
}

/// A calibration's lines hold thousands of numbers, and laying them out would hold up the window.
QString with_short_lines(std::string_view whole) {
  constexpr size_t kShown = 400;
  std::string shown;
  for (size_t start = 0; start < whole.size();) {
    const size_t end = std::min(whole.find('\n', start), whole.size());
    shown.append(whole.substr(start, std::min(end - start, kShown)))
        .append(end - start > kShown ? "…\n" : "\n");
    start = end + 1;
  }
  return text(shown);
}

}  // namespace

AuditPanel::AuditPanel() {
  list_->setWordWrap(true);
  list_->setTextElideMode(Qt::ElideNone);
  list_->setSpacing(4);
  list_->setResizeMode(QListView::Adjust);
  list_->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
  list_->setVerticalScrollMode(QAbstractItemView::ScrollPerPixel);
  text_->setReadOnly(true);
  text_->setLineWrapMode(QPlainTextEdit::NoWrap);
  for (QWidget* part : std::initializer_list<QWidget*>{list_, text_})
    part->setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Ignored);
  auto* column = new QVBoxLayout(this);
  column->setContentsMargins(0, 4, 0, 0);
  column->addWidget(title_);
  column->addWidget(list_, 3);
  column->addWidget(text_, 2);
  connect(list_, &QListWidget::currentRowChanged, this, &AuditPanel::mark);
}

void AuditPanel::present(const SourceFile& source, std::vector<Diagnostic> diagnostics) {
  if (source_.text != source.text) text_->setPlainText(with_short_lines(source.text));
  source_ = source;
  list_->clear();
  diagnostics_ = std::move(diagnostics);
  title_->setText((source.format == "kvlens"
                       ? "The preset's YAML"
                       : name_of(source.path) + ", read as a config for " + text(source.format)) +
                  (diagnostics_.empty() ? ": no problems found." : ":"));
  for (const Diagnostic& diagnostic : diagnostics_) {
    const QString place =
        diagnostic.file == source.path ? "Line" : name_of(diagnostic.file) + ", line";
    auto* item = new QListWidgetItem(
        (diagnostic.line > 0 ? QString("%1 %2 · ").arg(place).arg(diagnostic.line) : "") +
            text(diagnostic.text),
        list_);
    if (diagnostic.kind == Diagnostic::Kind::error)
      item->setBackground(theme::translucent(theme::kError, 0.15));
  }
  list_->setVisible(!diagnostics_.empty());
  mark(diagnostics_.empty() ? -1 : 0);
}

void AuditPanel::mark(int row) {
  const bool is_here =
      row >= 0 && row < std::ssize(diagnostics_) && diagnostics_[row].file == source_.path;
  const QTextCursor place =
      mark_line(*text_, is_here ? diagnostics_[row].line : 0, theme::kWarning);
  if (place.isNull()) return;
  text_->setTextCursor(place);
  text_->centerCursor();
}

}  // namespace kvlens
