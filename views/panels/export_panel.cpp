#include "views/panels/export_panel.h"

#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

/// A file of scales can be megabytes long.
constexpr int kMostCharactersShown = 6000;

}  // namespace

void show_preview(QPlainTextEdit& box, const ExportPreview& preview, const Engine& engine) {
  QPalette colours;  // whatever is not set here follows the theme
  QStringList parts;
  if (preview.result) {
    for (const ExportFile& file : preview.result->files) {
      parts << (preview.result->files.size() > 1
                    ? "── " + text(file.path.filename().string()) + "\n"
                    : "") +
                   text(std::string_view(file.content).substr(0, kMostCharactersShown)) +
                   (file.content.size() > kMostCharactersShown ? "…\n" : "");
    }
  } else {
    parts << text(refusal_of(engine, preview.blockers));
    colours.setColor(QPalette::Base, theme::translucent(theme::kWarning, 0.15));
  }
  box.setPlainText(parts.join('\n'));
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
