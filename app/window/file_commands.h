#pragma once

#include <QFileDialog>
#include <QMap>
#include <QWidget>

#include "app/window/state/session.h"
#include "views/panels/model_dialog.h"

namespace kvlens {

/// A name from a file, made fit to be suggested as the start of another's.
QString file_name_for(const std::string& name);

/// The commands that ask for a file or a model and then act on the session. All reading and
/// writing happens in jobs.
class FileCommands : public QObject {
  Q_OBJECT

 public:
  FileCommands(Session& session, QWidget* window);

  /// An empty `model` leaves the last one in the dialog.
  void load_model(const QString& model = {});
  /// With the model and the text of what is open.
  void load_same_model();
  /// With the model that the imported server serves.
  void load_served_model();
  void ask_and_open();
  /// Studies, captures, parts of a job, presets in any format, chats and texts, GGUFs, models'
  /// folders and their configs.
  void open(const QStringList& paths);
  void save_capture();
  void open_preset() { ask_for_preset(true); }
  void add_preset() { ask_for_preset(false); }
  /// By any name that `--preset` takes.
  void replace_preset(const QString& name);
  void save_preset();
  void save_figure(Figure& figure, Figure::Format format);
  void calibrate();
  void load_scales();
  void compare_dequantized();

  /// Empty if the person cancels.
  QString ask_where_to_save(const QString& title, const QString& filter, const QString& suggestion,
                            QFileDialog::Options options = {});
  /// Has `writer` write the file, unless that is empty.
  void write(const QString& file, const FileKind& kind,
             const std::function<void(const Output&, const Progress&)>& writer);

 signals:
  /// The active preset now comes from another tool's file.
  void imported();
  /// The deployment now has the settings of a server in this file.
  void server_imported(const QString& file);
  void file_used(const QString& file);
  void succeeded(const QString& message);

 private:
  /// Reads chats and texts into the dialog for a model, after calling `first`.
  void read_for_dialog(const QStringList& names, const std::function<void()>& first);
  void ask_for_preset(bool replaces);
  /// `servers` has the chosen server of each file that has several.
  void read_presets(const QStringList& files, bool replaces,
                    const QMap<QString, QString>& servers = {});
  void take_presets(const std::vector<PresetText>& presets, bool replaces);

  Session& session_;
  QWidget* window_;
  ModelDialog* model_dialog_;
};

}  // namespace kvlens
