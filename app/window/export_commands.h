#pragma once

#include "app/window/file_commands.h"
#include "views/panels/export_dialog.h"

namespace kvlens {

/// Keeps the export panel and dialog in step with the active preset, and carries out what they ask.
class ExportCommands : public QObject {
  Q_OBJECT

 public:
  ExportCommands(Session& session, FileCommands& files, ExportPanel& panel, QWidget* window);
  void open_dialog();
  /// Asks for the file, and shows what would change in it. Its other settings are kept.
  void write_at_once(ExportRequest request);

 signals:
  void exported(const QString& news);

 private:
  /// Asks first, if an existing file would change by any other diff.
  void write_if_agreed(const ExportRequest& request, const std::string& agreed_diff);
  PreviewRequest request() const;
  ExportRequest request_for(const QString& file) const;
  void refresh();
  /// The config that the preset came from, if it is the engine's.
  void suggest_file();
  void draft_file();
  void show_draft(const ExportDraft& draft);
  void write();

  Session& session_;
  FileCommands& files_;
  ExportPanel& panel_;
  ExportDialog* dialog_;
  Answer<PreviewRequest> shown_;         // drawing it again would lose the place in its text
  const Engine* file_engine_ = nullptr;  // that the dialog's file was suggested or chosen for
  std::string shown_diff_;
};

}  // namespace kvlens
