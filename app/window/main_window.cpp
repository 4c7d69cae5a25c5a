#include "app/window/main_window.h"

#include <QApplication>
#include <QCloseEvent>
#include <QDockWidget>
#include <QFileInfo>

#include "app/window/state/deployment_changes.h"
#include "app/window/status_bar.h"
#include "core/base/embedded.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/deploy/import/audit.h"
#include "core/workbench/tables/server_text.h"
#include "views/page_scrolling.h"
#include "views/wording.h"

namespace kvlens {
namespace {

/// In a lower window, the docks on the right share their room as tabs.
constexpr int kLinesForBothDocks = 60;

QWidget* stacked(std::initializer_list<QWidget*> widgets, int margin) {
  auto* page = new QWidget;
  auto* column = new QVBoxLayout(page);
  column->setContentsMargins(margin, margin, margin, margin);
  column->setSpacing(4);
  for (QWidget* widget : widgets) column->addWidget(widget);
  column->setStretch(column->count() - 1, 1);
  return page;
}

}  // namespace

MainWindow::MainWindow(Session& session)
    : session_(session),
      files_(new FileCommands(session, this)),
      studies_(new StudyCommands(session, *files_, this)),
      splitting_(new SplitCommands(session, *files_, this)),
      tabs_(named("tabs", new ResultTabs(session))),
      deployment_(new DeploymentStrip(session)) {
  QPixmap icon;
  icon.loadFromData(QByteArray::fromStdString(std::string(embedded_icons().front().bytes)));
  setWindowIcon(icon);
  setWindowTitle("KV Lens");
  setAcceptDrops(true);
  exporting_ = new ExportCommands(session, *files_, *export_, this);
  lay_out();
  add_menus();
  connect_panels();
  connect_notices();
  // Text boxes would take a dropped file for its name.
  for (QWidget* part : findChildren<QWidget*>()) {
    if (part->window() == this) part->setAcceptDrops(false);
  }
  qApp->installEventFilter(this);
  qApp->installEventFilter(new PageScrolling(this));
}

void MainWindow::lay_out() {
  // Notices come and go, so they are below the tabs, where they move nothing that is aimed at.
  setCentralWidget(stacked({selection_, tabs_}, 2));
  for (Notice* notice : {orphan_, sample_, server_, news_, error_notice_})
    centralWidget()->layout()->addWidget(notice);
  setStatusBar(new StatusBar(session_));
  file_tabs_->setDocumentMode(true);
  file_tabs_->addTab(yaml_, "Preset YAML");
  file_tabs_->addTab(export_, "Export");
  file_tabs_->addTab(audit_, "Audit");
  for (const auto& [title, content] :
       {std::pair{"Presets and layers", stacked({presets_, layers_}, 6)},
        {"Codecs", scrolling(stacked({codecs_, new QWidget}, 6))},
        {"YAML and export", stacked({file_tabs_}, 6)}}) {
    docks_ << named(title, new QDockWidget(title));
    docks_.back()->setWidget(content);
    enable_if(content, false, kNothingIsOpen);
  }
  setTabPosition(Qt::AllDockWidgetAreas, QTabWidget::North);
  addDockWidget(Qt::BottomDockWidgetArea, welcome_);
  welcome_->hide();
  reset_layout();
}

void MainWindow::reset_layout() {
  for (QDockWidget* dock : docks_) {
    removeDockWidget(dock);
    dock->setFloating(false);
    addDockWidget(dock == docks_.front() ? Qt::LeftDockWidgetArea : Qt::RightDockWidgetArea, dock);
    dock->show();
  }
  const int letter = fontMetrics().averageCharWidth();
  if (height() < kLinesForBothDocks * fontMetrics().height()) {
    tabifyDockWidget(docks_[1], docks_[2]);
    docks_[1]->raise();
  } else {
    const int codecs = codecs_->sizeHint().height() + 4 * fontMetrics().height();
    const int room = height() - deployment_->sizeHint().height() - 7 * fontMetrics().height();
    resizeDocks(docks_.last(2), {codecs, room - codecs}, Qt::Vertical);
  }
  const int right = std::max(codecs_->minimumSizeHint().width() + 5 * letter, width() / 5);
  resizeDocks(docks_, {std::min(71 * letter, width() * 29 / 100), right, right}, Qt::Horizontal);
}

void MainWindow::restore_layout(const QByteArray& state) {
  restoreState(state);
  // A layout that lacks the deployment would squeeze it in beside the toolbar.
  if (!toolBarBreak(deployment_)) insertToolBarBreak(deployment_);
}

void MainWindow::offer_orphan() {
  if (studies_->has_orphan())
    orphan_->set_message("KV Lens did not close properly, and left unsaved work.", "Restore it");
}

void MainWindow::trigger(const QString& action) { findChild<QAction*>(action)->trigger(); }

void MainWindow::connect_panels() {
  Document* document = &session_.document();
  connect(layers_, &LayerPanel::edit_requested, document, &Document::edit);
  connect(codecs_, &CodecEditor::edit_requested, document, &Document::edit);
  connect(yaml_, &YamlEditor::edit_requested, this,
          [document](const Preset& preset, const std::string& yaml) {
            document->edit_text({preset, yaml}, "Edit the YAML", true);
          });

  connect(presets_, &PresetPanel::activated, document, &Document::activate);
  connect(presets_, &PresetPanel::copy_requested, document, &Document::add_copy);
  connect(presets_, &PresetPanel::remove_requested, document, &Document::remove);
  connect(presets_, &PresetPanel::rename_requested, this,
          [this] { trigger("rename_preset_action"); });
  connect(presets_, &PresetPanel::add_file_requested, files_, &FileCommands::add_preset);
  connect(presets_, &PresetPanel::add_requested, this,
          [document](const Preset& preset) { document->add(PresetText::of(preset)); });
  connect(presets_, &PresetPanel::replace_requested, files_, &FileCommands::replace_preset);

  for (Figure* figure : findChildren<Figure*>()) {
    connect(figure, &Figure::saving_requested, files_,
            [this, figure](Figure::Format format) { files_->save_figure(*figure, format); });
  }
  connect(welcome_, &Welcome::step_chosen, this, [this](const QString& step) {
    ResultTabs::index_of(step) >= 0 ? tabs_->show_tab(step) : trigger(step);
  });
  connect(export_, &ExportPanel::export_requested, this, [this] { trigger("export"); });
  connect(tabs_, &ResultTabs::export_requested, exporting_, &ExportCommands::write_at_once);
  connect(tabs_, &ResultTabs::command_requested, this, &MainWindow::trigger);
  connect(selection_, &SelectionBar::selection_requested, &session_, &Session::select);
  connect(layers_, &LayerPanel::layer_chosen, this,
          [this](CacheSlot slot, std::optional<LayerIndex> reader) {
            session_.select(session_.selection().with(slot, reader));
          });
  connect(layers_, &LayerPanel::highlight_changed, this, &MainWindow::show_codecs);
  connect(&session_, &Session::plans_changed, this, &MainWindow::show_presets);
  connect(&session_, &Session::changed, this, &MainWindow::show_results);
  connect(&session_, &Session::answered, this, &MainWindow::show_results);
  connect(&session_, &Session::answered, this, &MainWindow::show_audit);
}

void MainWindow::connect_notices() {
  const auto show_error = [this](const QString& message) {
    news_->set_message({});
    error_notice_->set_message(message);
  };
  const auto show_news = [this](const QString& message) {
    error_notice_->set_message({});
    news_->set_message(message);
  };
  connect(&session_.jobs(), &Jobs::failed, this, show_error);
  connect(&deployment_->bar(), &DeploymentBar::refused, error_notice_,
          [this](const QString& message) { error_notice_->set_message(message); });
  connect(files_, &FileCommands::server_imported, this, &MainWindow::announce_server);
  connect(server_, &Notice::action_chosen, files_, &FileCommands::load_served_model);
  connect(files_, &FileCommands::file_used, this, &MainWindow::file_used);
  connect(studies_, &StudyCommands::state_changed, this, &MainWindow::show_title);
  connect(studies_, &StudyCommands::saved, this, [this, show_news](const QString& file) {
    show_news("Saved " + file);
    emit file_used(file);
  });
  connect(orphan_, &Notice::action_chosen, studies_, &StudyCommands::restore_orphan);
  connect(files_, &FileCommands::succeeded, this, show_news);
  connect(exporting_, &ExportCommands::exported, this, show_news);
  connect(splitting_, &SplitCommands::announced, this, show_news);
  connect(files_, &FileCommands::imported, this, [this] {
    session_.workbench()->forget<AuditRequest>();  // the files beside it may have changed
    session_.drop(Jobs::Kind::audit);
    show_audit();
    file_tabs_->setCurrentWidget(audit_);
    docks_.back()->raise();
  });
  connect(&session_.document().history(), &QUndoStack::indexChanged, news_, [this] {
    news_->set_message({});
    server_->set_message({});
  });
  connect(sample_, &Notice::action_chosen, files_, &FileCommands::load_same_model);
  connect(tabs_, &ResultTabs::weights_requested, files_, &FileCommands::load_same_model);
  connect(&session_, &Session::opened, this, [this, show_news](const Loaded& loaded) {
    show_news(text(joined(loaded.notes, " ")));
    show_model(loaded);
    if (!loaded.study().presets.empty()) server_->set_message({});
    show_server();
    if (QFileInfo::exists(text(loaded.name))) emit file_used(text(loaded.name));
  });
}

void MainWindow::announce_server(const QString& file) {
  server_file_ = QFileInfo(file).fileName();
  server_->set_message(server_file_);
  show_server();
}

void MainWindow::show_server() {
  const std::optional<ServerSetup>& server = session_.choice().server;
  if (!server) return server_->set_message({});
  const bool is_other_model = session_.workbench() && !seems_to_serve(*server, session_.shape());
  if (server_->message().isEmpty()) {
    if (!is_other_model) return;
    server_file_ = "The imported config";
  }
  server_->set_message(text(server_sentence(server_file_.toStdString(), *server)) +
                           " The deployment above is filled in from it." +
                           (is_other_model ? " The figures are for " + text(session_.shape().name) +
                                                 ", which is open."
                                           : ""),
                       is_other_model ? "Load its model…" : "");
}

void MainWindow::show_title() {
  const QString file = QFileInfo(studies_->file()).fileName();
  setWindowTitle((studies_->is_modified() ? "• " : "") + (file.isEmpty() ? "" : file + " – ") +
                 text(session_.shape().name) + " – KV Lens");
}

void MainWindow::show_model(const Loaded& loaded) {
  const QString model = text(session_.shape().name);
  if (loaded.kind == Loaded::Kind::sample) {
    sample_->set_message("Sample: " + model + " (Apache 2.0), run on a model-written text.",
                         "Load it with your chats…");
  } else {
    welcome_->hide();
    sample_->set_message(
        session_.workbench()->has_tensors() ? ""
        : session_.workbench()->has_text()
            ? "This study holds only results. You can change the ignore list. To try other codecs, "
              "load " +
                  model + "."
            : "Only the config of " + model + " is open. Measuring error needs its weights.",
        "Load the model…");
  }
  if (loaded.kind == Loaded::Kind::draft) {
    orphan_->set_message({});
    QTimer::singleShot(0, this, &MainWindow::offer_orphan);  // there may be another
  }
  selection_->setVisible(session_.workbench()->has_text());
  if (session_.document().foreign_source()) file_tabs_->setCurrentWidget(audit_);
  for (QDockWidget* dock : docks_) dock->widget()->setEnabled(true);
}

void MainWindow::show_presets() {
  const Document& document = session_.document();
  const ModelShape& shape = session_.shape();
  presets_->present(document.labels(), document.active(), document.preset(), shape,
                    document.count() < kMaxCompared);
  layers_->present_preset(document.preset(), shape);
  yaml_->present(document.yaml(), document.preset(), shape);
  show_audit();
  show_codecs();
}

void MainWindow::show_audit() {
  const Document& document = session_.document();
  const AuditRequest request{
      {}, document.foreign_source().value_or(SourceFile{"preset.yaml", document.yaml(), "kvlens"})};
  const Answer<AuditRequest> diagnostics = session_.result(Jobs::Kind::audit, request);
  if (!diagnostics || std::exchange(shown_audit_, diagnostics) == diagnostics) return;
  file_tabs_->setTabText(
      file_tabs_->indexOf(audit_),
      diagnostics->empty() ? "Audit" : QString("Audit (%1)").arg(diagnostics->size()));
  audit_->present(request.source, *diagnostics);
}

void MainWindow::show_codecs() {
  codecs_->present(session_.document().preset(), session_.shape(), session_.plan(),
                   layers_->highlighted_layers());
}

void MainWindow::show_results() {
  selection_->present(session_.shape(), session_.selection(), session_.workbench()->has_queries(),
                      session_.workbench()->has_output_kl());
  codecs_->select_head(session_.selection());
  layers_->present_plan(session_.plan(), session_.deployment(),
                        session_.errors(session_.document().active()).get(), session_.selection(),
                        session_.workbench()->has_text());
}

bool MainWindow::settle_edits() {
  if (auto* box = qobject_cast<QAbstractSpinBox*>(focusWidget())) box->interpretText();
  deployment_->bar().finish_typing();
  const bool yaml_is_valid = yaml_->flush();
  if (yaml_is_valid && !layers_->has_error()) return true;
  error_notice_->set_message(QString("The %1 has an error. Fix it first.")
                                 .arg(yaml_is_valid ? "ignore list" : "preset's YAML"));
  return false;
}

void MainWindow::closeEvent(QCloseEvent* event) {
  event->ignore();
  disconnect(awaited_save_);
  settle_edits();
  if (session_.jobs().is_saving()) {
    // If the save fails, the window stays to say so.
    awaited_save_ = connect(
        &session_.jobs(), &Jobs::state_changed, this,
        [this] {
          error_notice_->message().isEmpty() ? void(close()) : void(disconnect(awaited_save_));
        },
        Qt::QueuedConnection);
    error_notice_->set_message({});
    return news_->set_message("The window will close once the file is written.");
  }
  if (!studies_->confirm_closing([this] { QTimer::singleShot(0, this, &QWidget::close); })) return;
  event->accept();
  emit closing();
}

void MainWindow::dragEnterEvent(QDragEnterEvent* event) { accept_files(*event); }

void MainWindow::dropEvent(QDropEvent* event) { files_->open(accept_files(*event)); }

bool MainWindow::eventFilter(QObject* watched, QEvent* event) {
  // Line edits would keep Undo for their own text, but what is typed in a dock or in the
  // deployment is the document's.
  if (event->type() == QEvent::ShortcutOverride && watched->isWidgetType() &&
      (deployment_->isAncestorOf(static_cast<QWidget*>(watched)) ||
       std::ranges::any_of(docks_, [=](const QDockWidget* dock) {
         return dock->isAncestorOf(static_cast<QWidget*>(watched));
       }))) {
    const auto* keys = static_cast<QKeyEvent*>(event);
    const auto* box = qobject_cast<QPlainTextEdit*>(watched);
    // On X11 they would take Export's keys for "end of line".
    if (keys->keyCombination() == (Qt::CTRL | Qt::Key_E)) return true;
    if (keys->matches(QKeySequence::Undo))
      return box == nullptr || !box->document()->isUndoAvailable();
    if (keys->matches(QKeySequence::Redo))
      return box == nullptr || !box->document()->isRedoAvailable();
  }
  return QMainWindow::eventFilter(watched, event);
}

}  // namespace kvlens
