#pragma once

#include <QActionGroup>
#include <QMainWindow>

#include "app/window/deployment_strip.h"
#include "app/window/export_commands.h"
#include "app/window/result_tabs.h"
#include "app/window/split_commands.h"
#include "app/window/study_commands.h"
#include "views/panels/audit_panel.h"
#include "views/panels/codec_editor.h"
#include "views/panels/layer_panel.h"
#include "views/panels/preset_panel.h"
#include "views/panels/selection_bar.h"
#include "views/panels/welcome.h"
#include "views/panels/yaml_editor.h"

namespace kvlens {

constexpr const char* kNoRecentFiles = "No file has been opened or saved yet.";

/// Lays the panels out and connects them to the session, which must outlive it.
class MainWindow : public QMainWindow {
  Q_OBJECT

 public:
  explicit MainWindow(Session& session);

  ResultTabs& tabs() { return *tabs_; }
  FileCommands& files() { return *files_; }
  StudyCommands& studies() { return *studies_; }
  Welcome& welcome() { return *welcome_; }
  QMenu& recent_menu() { return *recent_; }
  QActionGroup& themes() { return *themes_; }

  /// Puts the docks where they start, at sizes that suit the window's.
  void reset_layout();
  /// From what `saveState` gave.
  void restore_layout(const QByteArray& state);
  /// Says so, if an earlier run left unsaved work behind.
  void offer_orphan();
  /// Says that the deployment has the settings of this file's server.
  void announce_server(const QString& file);

 signals:
  void file_used(const QString& file);
  void closing();

 protected:
  void closeEvent(QCloseEvent* event) override;
  void dragEnterEvent(QDragEnterEvent* event) override;
  void dropEvent(QDropEvent* event) override;
  bool eventFilter(QObject* watched, QEvent* event) override;

 private:
  void lay_out();
  void add_menus();
  void add_file_menu();
  void add_edit_menu();
  void add_view_menu();
  void add_go_menu();
  /// Each disabled one says why.
  void enable_commands();
  void rename_preset();
  void trigger(const QString& action);
  void connect_panels();
  void connect_notices();
  void show_server();
  void show_model(const Loaded& loaded);
  void show_title();
  void show_presets();
  void show_audit();
  void show_codecs();
  void show_results();
  /// Applies whatever is still being typed. False, with a message, if that has an error.
  bool settle_edits();

  Session& session_;
  FileCommands* files_;
  StudyCommands* studies_;
  SplitCommands* splitting_;
  ResultTabs* tabs_;
  DeploymentStrip* deployment_;
  Welcome* welcome_ = named("welcome", new Welcome);
  SelectionBar* selection_ = new SelectionBar;
  PresetPanel* presets_ = new PresetPanel;
  LayerPanel* layers_ = new LayerPanel;
  CodecEditor* codecs_ = new CodecEditor;
  YamlEditor* yaml_ = new YamlEditor;
  ExportPanel* export_ = named("export_panel", new ExportPanel);
  AuditPanel* audit_ = new AuditPanel;
  Answer<AuditRequest> shown_audit_;  // drawing it again would lose the chosen finding
  QTabWidget* file_tabs_ = named("file_tabs", new QTabWidget);
  ExportCommands* exporting_ = nullptr;
  Notice* orphan_ = named("orphan_notice", new Notice(Notice::Tone::warning, true));
  Notice* sample_ = named("sample_notice", new Notice(Notice::Tone::information, true));
  Notice* server_ = named("server_notice", new Notice(Notice::Tone::information, true));
  QString server_file_;  // that the notice is about
  Notice* news_ = named("news", new Notice(Notice::Tone::information, true));
  Notice* error_notice_ = named("fault", new Notice(Notice::Tone::error, true));
  QList<QDockWidget*> docks_;
  QMenu* recent_ = nullptr;
  QActionGroup* themes_ = new QActionGroup(this);
  QMetaObject::Connection awaited_save_;
  QList<QAction*> needing_capture_;
};

}  // namespace kvlens
