#pragma once

#include <QListWidget>

#include "core/deploy/import/import.h"
#include "views/widgets.h"

namespace kvlens {

/// What is wrong with the active preset's source. Choosing a finding marks its line in that text.
class AuditPanel : public QWidget {
  Q_OBJECT

 public:
  AuditPanel();
  void present(const SourceFile& source, std::vector<Diagnostic> diagnostics);

 private:
  void mark(int row);

  SourceFile source_;
  std::vector<Diagnostic> diagnostics_;
  QLabel* title_ = named("audit_title", plain_label());
  QListWidget* list_ = named("findings", new QListWidget);
  QPlainTextEdit* text_ = named("audited_text", code_box());
};

}  // namespace kvlens
