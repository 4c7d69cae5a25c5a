// The main window's commands: its menus, its toolbar and their shortcuts.

#include <fmt/core.h>

#include <QApplication>
#include <QDockWidget>
#include <QMenuBar>
#include <QMessageBox>
#include <QToolBar>

#include "app/window/job_indicator.h"
#include "app/window/main_window.h"
#include "core/plan/preset/renaming.h"
#include "views/panels/name_dialog.h"
#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kDigits = 10;

QAction* add_command(QMenu* menu, const char* name, const QString& title, const QString& keys,
                     const std::function<void()>& action) {
  return named(name, menu->addAction(title, QKeySequence(keys), menu, action));
}

QString shortcuts_of(const QMenuBar& bar) {
  QString rows;
  for (const QAction* menu : bar.actions()) {
    for (const QAction* action : menu->menu()->actions()) {
      if (action->shortcut().isEmpty()) continue;
      rows += QString("<tr><td><b>%1</b>&nbsp;&nbsp;</td><td>%2</td></tr>")
                  .arg(action->shortcut().toString(QKeySequence::NativeText),
                       action->iconText().toHtmlEscaped());
    }
  }
  return "<table>" + rows +
         "</table><p>In a plot, Ctrl + wheel zooms, dragging pans, a double click resets, and a "
         "right click copies or saves it.</p>";
}

}  // namespace

void MainWindow::add_menus() {
  add_file_menu();
  add_edit_menu();
  add_view_menu();
  add_go_menu();
  QMenu* help = menuBar()->addMenu("&Help");
  add_command(help, "show_welcome", "&Getting started", "F1", [this] { welcome_->show(); });
  add_command(help, "shortcuts", "&Shortcuts", "", [this] {
    QMessageBox(QMessageBox::NoIcon, "Shortcuts", shortcuts_of(*menuBar()), QMessageBox::Close,
                this)
        .exec();
  });
  add_command(help, "about", "&About KV Lens", "", [this] {
    QMessageBox::about(
        this, "About KV Lens",
        "KV Lens " KVLENS_VERSION
        "\nA workbench for KV-cache quantization.\nLicensed under GPL-3.0-or-later.");
  });
  for (QMenu* menu : menuBar()->findChildren<QMenu*>()) menu->setToolTipsVisible(true);
  enable_commands();
  connect(&session_, &Session::plans_changed, this, &MainWindow::enable_commands);

  QToolBar* tools = named("tools", addToolBar("Tools"));
  tools->setMovable(false);
  for (const char* name : {"load_model_action", "open", "save_study", "", "save_preset", "export",
                           "report", "", "undo", "redo"})
    *name == '\0' ? void(tools->addSeparator()) : tools->addAction(findChild<QAction*>(name));
  tools->addWidget(new JobIndicator(session_.jobs()));
  tools->toggleViewAction()->setVisible(false);  // Cancel must stay in reach
  addToolBarBreak();
  addToolBar(deployment_);
}

void MainWindow::enable_commands() {
  const bool is_open = session_.workbench() != nullptr;
  for (QAction* action : needing_capture_) enable_if(action, is_open, kNothingIsOpen);
  if (!is_open) return;
  enable_if(findChild<QAction*>("save_capture"), session_.workbench()->has_tensors(),
            "There are no keys and values to save. Load the model to capture them.");
  enable_if(findChild<QAction*>("split_job"), session_.workbench()->opened().origin.has_value(),
            "A job needs a model and its text. Load the model first.");
  enable_if(findChild<QAction*>("copy_preset"), session_.document().count() < kMaxCompared,
            kNoRoomForAPreset);
  for (int tab = 0; tab < tabs_->count(); ++tab) {
    enable_if(findChild<QAction*>(QString("show_") + tab_types()[tab].name),
              tabs_->isTabEnabled(tab), tabs_->tabToolTip(tab));
  }
}

void MainWindow::add_file_menu() {
  QMenu* menu = menuBar()->addMenu("&File");
  // These act on the preset, so what is still being typed must count.
  const auto add_settled = [&](const char* name, const QString& title, const QString& keys,
                               const std::function<void()>& action) {
    needing_capture_ << add_command(menu, name, title, keys, [this, action] {
      if (settle_edits()) action();
    });
  };
  add_command(menu, "load_model_action", "Load &model…", "Ctrl+L",
              [this] { files_->load_model(); });
  add_command(menu, "open", "&Open…", "Ctrl+O", [this] {
    files_->ask_and_open();
  })->setToolTip("A study, a capture, a model, chats or texts, a preset or an engine's config");
  recent_ = menu->addMenu("Open &recent");
  enable_if(recent_->menuAction(), false, kNoRecentFiles);
  menu->addSeparator();
  add_settled("save_study", "&Save study", "Ctrl+S", [this] { studies_->save(); });
  add_settled("save_study_as", "Save study &as…", "Ctrl+Shift+S", [this] { studies_->save_as(); });
  add_settled("save_results", "Save a copy with on&ly results…", "",
              [this] { studies_->save_results_only(); });
  add_settled("save_capture", "Save &capture…", "", [this] { files_->save_capture(); });
  menu->addSeparator();
  needing_capture_ << add_command(menu, "open_preset", "Replace the preset &from a file…",
                                  "Ctrl+Shift+O", [this] { files_->open_preset(); });
  add_settled("save_preset", "Save &preset…", "Ctrl+P", [this] { files_->save_preset(); });
  add_settled("export", "&Export…", "Ctrl+E", [this] { exporting_->open_dialog(); });
  add_settled("report", "Repor&t…", "Ctrl+R", [this] { studies_->write_report(); });
  menu->addSeparator();
  add_settled("split_job", "Split a &job over GPUs…", "", [this] { splitting_->open_dialog(); });
  add_settled("calibrate_action", "Cali&brate on files…", "", [this] { files_->calibrate(); });
  add_settled("load_scales_action", "Load scales from a chec&kpoint…", "",
              [this] { files_->load_scales(); });
  add_settled("compare_dequantized", "Compare &dequantized keys and values…", "",
              [this] { files_->compare_dequantized(); });
  menu->addSeparator();
  add_command(menu, "quit", "&Quit", "Ctrl+Q", [this] { close(); });
}

void MainWindow::add_edit_menu() {
  QMenu* menu = menuBar()->addMenu("&Edit");
  Document& document = session_.document();
  QAction* undo = named("undo", document.history().createUndoAction(this, "&Undo"));
  QAction* redo = named("redo", document.history().createRedoAction(this, "&Redo"));
  undo->setShortcuts(QKeySequence::Undo);
  redo->setShortcuts(QKeySequence::Redo);
  undo->setIconText("Undo");
  redo->setIconText("Redo");
  for (const auto& [action, signal, reason] :
       {std::tuple{undo, &QUndoStack::canUndoChanged, "There is nothing to undo."},
        {redo, &QUndoStack::canRedoChanged, "There is nothing to redo."}}) {
    const auto follow = [action = action, reason = reason](bool can) {
      enable_if(action, can, reason);
    };
    follow(action->isEnabled());
    connect(&document.history(), signal, action, follow);
  }
  menu->addActions({undo, redo});
  menu->addSeparator();
  needing_capture_ << add_command(menu, "toggle_layers", "&Ignore or quantize the selected layers",
                                  "Ctrl+I", [this] { layers_->toggle_highlighted(); })
                   << add_command(menu, "copy_preset", "&Duplicate the preset", "Ctrl+D",
                                  [&document] { document.add_copy(); })
                   << add_command(menu, "rename_preset_action", "Re&name the preset…", "F2",
                                  [this] {
                                    if (settle_edits()) rename_preset();
                                  });
  menu->addSeparator();
  add_command(menu, "cancel_jobs", "&Cancel running jobs", "Esc",
              [this] { session_.jobs().cancel_all(); });
}

void MainWindow::rename_preset() {
  Document& document = session_.document();
  ask_for_name(this, "Rename the preset", text(document.preset().name),
               [this, &document](const QString& name) {
                 document.edit(renamed(document.presets(), document.active(), name.toStdString(),
                                       session_.shape()),
                               "Rename the preset", false);
               });
}

void MainWindow::add_view_menu() {
  QMenu* menu = menuBar()->addMenu("&View");
  for (int tab = 0; tab < tabs_->count(); ++tab) {
    const char* name = tab_types()[tab].name;
    add_command(
        menu, fmt::format("show_{}", name).c_str(), tabs_->tabText(tab),
        tab < kDigits ? QString("Ctrl+%1").arg(tab) : "Ctrl+Shift+" + tabs_->tabText(tab).left(1),
        [this, name] { tabs_->show_tab(name); });
  }
  menu->addSeparator();
  for (QDockWidget* dock : docks_) menu->addAction(dock->toggleViewAction());
  add_command(menu, "reset_layout", "&Reset the layout", "", [this] { reset_layout(); });
  QMenu* themes = menu->addMenu("&Theme");
  for (const auto& [name, title, scheme] :
       {std::tuple{"desktop", "Same as the de&sktop", theme::Scheme::desktop},
        {"light", "&Light", theme::Scheme::light},
        {"dark", "&Dark", theme::Scheme::dark}}) {
    QAction* action = themes_->addAction(
        add_command(themes, name, title, "", [scheme = scheme] { theme::apply(scheme); }));
    action->setCheckable(true);
    action->setChecked(scheme == theme::Scheme::desktop);
  }
}

void MainWindow::add_go_menu() {
  QMenu* menu = menuBar()->addMenu("&Go");
  const auto add_move = [&](const char* name, const QString& title, const QString& keys,
                            const std::function<Selection(Selection)>& move) {
    needing_capture_ << add_command(menu, name, title, keys,
                                    [this, move] { session_.select(move(session_.selection())); });
  };
  const auto by_layers = [](int step) {
    return [=](Selection at) { return at.with(CacheSlot{to_int(at.slot) + step}); };
  };
  const auto by_heads = [](int step) {
    return [=](Selection at) {
      at.head += step;
      return at;
    };
  };
  add_move("previous_layer", "Previous layer", "Ctrl+Left", by_layers(-1));
  add_move("next_layer", "Next layer", "Ctrl+Right", by_layers(1));
  add_move("previous_head", "Previous head", "Ctrl+Up", by_heads(-1));
  add_move("next_head", "Next head", "Ctrl+Down", by_heads(1));
  add_move("other_side", "Switch between keys and values", "Ctrl+T",
           [](Selection at) { return at.with(at.side == Side::key ? Side::value : Side::key); });
  add_move("next_metric", "Next metric", "Ctrl+M", [this](Selection at) {
    do {
      at = at.with(kMetrics[(static_cast<size_t>(at.metric) + 1) % kMetrics.size()]);
    } while (session_.lacks(at.metric));
    return at;
  });
  needing_capture_ << add_command(menu, "edit_head", "Edit this head's codecs", "", [this] {
    docks_[1]->show();
    docks_[1]->raise();
    codecs_->edit_head();
  });
  Document& document = session_.document();
  add_command(menu, "next_preset", "Next preset", "Ctrl+N",
              [&document] { document.activate((document.active() + 1) % document.count()); });
}

}  // namespace kvlens
