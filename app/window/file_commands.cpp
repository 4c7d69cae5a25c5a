#include "app/window/file_commands.h"

#include <QInputDialog>
#include <QRegularExpression>

#include "app/window/picture_kinds.h"
#include "app/window/state/deployment_changes.h"
#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/json.h"
#include "core/deploy/engines/common/imported.h"
#include "core/deploy/import/named_model.h"
#include "core/model/capture/capture_file.h"
#include "core/model/config/config.h"
#include "core/model/weights/local_models.h"
#include "core/model/weights/model_source.h"
#include "core/plan/preset/preset_library.h"
#include "core/workbench/parts/job_folder.h"
#include "core/workbench/study/study_file.h"
#include "views/widgets.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr const char* kYamlFiles = "YAML (*.yaml *.yml);;All files (*)";
constexpr const char* kCaptureFiles = "Captures (*.safetensors);;All files (*)";
// A server's settings may be in a file of any name.
constexpr const char* kSettingsFiles = "All files (*);;YAML and JSON (*.yaml *.yml *.json)";
constexpr const char* kKnownFiles =
    "All files (*);;Studies and captures (*.kvstudy *.safetensors);;Parts of a job "
    "(*.kvpart);;GGUF models (*.gguf);;"
    "YAML and JSON (*.yaml *.yml *.json)";

/// The presets of some files, or else the first file whose server must be chosen.
struct ReadPresets {
  std::vector<PresetText> presets;
  QString ambiguous{};
  QStringList servers{};
  std::string gguf{};  ///< the first that one of them serves, if it is on this disk
};

/// Each kind of path among several; of all but presets, texts and parts, the last.
struct SortedPaths {
  QString tensors;
  bool is_study = false;  ///< whether that file is one
  QString model;
  QString config;
  QStringList presets;
  QStringList texts;
  QStringList parts;
};

/// The config of a checkpoint with KV scales stands for those instead.
bool is_plain_model(const std::filesystem::path& config) {
  try {
    return is_model_config(config) && kv_scheme_of(Json::read(config)) == KvScheme::none;
  } catch (const InputError&) {
    return false;
  }
}

bool holds_study(const std::filesystem::path& path) {
  try {
    return study_kind().matches(path);
  } catch (const InputError&) {  // opening it will say what is wrong
    return false;
  }
}

/// A server's command may be saved as a text file too, and a checkpoint's folder has a few.
bool is_corpus(const std::filesystem::path& path) {
  if (std::filesystem::exists(path / "config.json") || !holds_texts(path)) return false;
  if (const std::string ending = ending_of(path); ending != ".txt" && ending != ".md") return true;
  try {
    load_preset(path.string());
    return false;
  } catch (const SeveralServers&) {
    return false;
  } catch (const InputError&) {
    return true;
  }
}

SortedPaths sorted(const QStringList& paths) {
  SortedPaths all;
  for (const QString& name : paths) {
    const std::filesystem::path path = name.toStdString();
    if (!std::filesystem::exists(path))
      throw InputError("{}: no such file or folder", path.string());
    (holds_parts(path)                      ? all.parts.emplace_back()
     : holds_gguf(path)                     ? (holds_only_a_config(path) ? all.config : all.model)
     : looks_like_capture(path)             ? all.tensors
     : is_plain_model(path / "config.json") ? all.model
     : is_plain_model(path)                 ? all.config
     : is_corpus(path)                      ? all.texts.emplace_back()
                                            : all.presets.emplace_back()) = name;
  }
  all.is_study = !all.tensors.isEmpty() && holds_study(all.tensors.toStdString());
  return all;
}

}  // namespace

QString file_name_for(const std::string& name) {
  static const QRegularExpression others(R"([^\w.]+)",
                                         QRegularExpression::UseUnicodePropertiesOption);
  static const QRegularExpression ends(R"(^[-.]+|[-.]+$)");
  return text(name).left(80).replace(others, "-").remove(ends);
}

FileCommands::FileCommands(Session& session, QWidget* window)
    : QObject(window), session_(session), window_(window), model_dialog_(new ModelDialog(window)) {
  connect(model_dialog_, &QDialog::accepted, this,
          [this] { session_.open_model(model_dialog_->request()); });
  connect(model_dialog_, &ModelDialog::config_requested, this,
          [this] { session_.open_config(model_dialog_->request().model); });
  connect(model_dialog_, &ModelDialog::texts_chosen, this,
          [this](const QStringList& paths) { read_for_dialog(paths, [] {}); });
  connect(model_dialog_, &ModelDialog::paths_dropped, this, &FileCommands::open);
  connect(&session_.jobs(), &Jobs::failed, model_dialog_, [this](const QString& message) {
    if (model_dialog_->isVisible()) model_dialog_->show_error(message);
  });
  connect(&session_, &Session::calibration_changed, this, &FileCommands::succeeded);
}

QString FileCommands::ask_where_to_save(const QString& title, const QString& filter,
                                        const QString& suggestion, QFileDialog::Options options) {
  QFileDialog dialog(window_, title, suggestion, filter);
  dialog.setOptions(options);
  dialog.setAcceptMode(QFileDialog::AcceptSave);
  dialog.setDefaultSuffix(QFileInfo(suggestion).suffix());
  return dialog.exec() == QDialog::Accepted ? dialog.selectedFiles().value(0) : QString();
}

void FileCommands::write(const QString& file, const FileKind& kind,
                         const std::function<void(const Output&, const Progress&)>& writer) {
  if (file.isEmpty()) return;
  session_.jobs().start(
      Jobs::Kind::write,
      [file, kind, writer,
       inputs = session_.workbench() ? session_.workbench()->inputs()
                                     : Paths()](const Progress& progress) {
        writer(Output(file.toStdString(), kind, inputs), progress);
        return file;
      },
      [this](const QString& saved) { emit succeeded("Saved " + saved); });
}

void FileCommands::load_model(const QString& model) {
  if (!model.isEmpty()) model_dialog_->set_model(model);
  model_dialog_->open();
  session_.jobs().start(
      Jobs::Kind::hub_cache, [](const Progress& progress) { return local_models(progress); },
      [this](const std::vector<LocalModel>& models) { model_dialog_->offer_local(models); });
}

void FileCommands::read_for_dialog(const QStringList& names, const std::function<void()>& first) {
  const std::vector<std::string> paths = utf8_strings(names);
  session_.jobs().start(
      Jobs::Kind::read_texts,
      [paths, tokens = model_dialog_->request().tokens](const Progress&) {
        return read_texts({paths.begin(), paths.end()}, tokens);
      },
      [this, first](const ReadTexts& read) {
        first();
        model_dialog_->set_texts(read.files, texts(read.notes).join(' '));
      });
}

void FileCommands::load_served_model() {
  session_.jobs().start(
      Jobs::Kind::read,
      [server = session_.choice().server.value_or(ServerSetup()),
       file = session_.document().foreign_source().value_or(SourceFile())](const Progress&) {
        const std::string gguf = gguf_named_in(file, server);
        return text(gguf.empty() ? server.model : gguf);
      },
      [this](const QString& model) { load_model(model); });
}

void FileCommands::load_same_model() {
  if (const std::optional<Origin>& origin = session_.workbench()->opened().origin)
    model_dialog_->set_request(origin->request);
  load_model(text(session_.workbench()->model_name()));
}

void FileCommands::ask_and_open() {
  open(QFileDialog::getOpenFileNames(window_, "Open", {}, kKnownFiles));
}

void FileCommands::open(const QStringList& paths) {
  if (paths.isEmpty()) return;
  session_.jobs().start(
      Jobs::Kind::read, [paths](const Progress&) { return sorted(paths); },
      [this](const SortedPaths& all) {
        if (!all.presets.isEmpty()) read_presets(all.presets, false);
        if (!all.config.isEmpty()) session_.open_config(all.config.toStdString());
        if (!all.tensors.isEmpty()) session_.open_file(all.tensors, all.is_study);
        if (!all.parts.isEmpty()) session_.open_parts(all.parts);
        if (all.texts.isEmpty()) return all.model.isEmpty() ? void() : load_model(all.model);
        read_for_dialog(all.texts, [this, model = all.model] {
          model.isEmpty() && session_.workbench() && !model_dialog_->isVisible()
              ? load_same_model()
              : load_model(model);
        });
      });
}

void FileCommands::save_capture() {
  const QString file =
      ask_where_to_save("Save the capture", kCaptureFiles,
                        file_name_for(session_.shape().name) + "-capture.safetensors");
  if (file.isEmpty()) return;
  session_.jobs().start(
      Jobs::Kind::save_capture,
      [workbench = session_.workbench(), file](const Progress& progress) {
        workbench->save_capture(Output(file.toStdString(), capture_kind(), workbench->inputs()),
                                progress);
        return true;
      },
      [this, file](bool) {
        emit succeeded("Saved " + file);
        emit file_used(file);
      });
}

void FileCommands::ask_for_preset(bool replaces) {
  const QString file = QFileDialog::getOpenFileName(window_, "Open a preset or an engine's config",
                                                    session_.document().file(), kSettingsFiles);
  if (!file.isEmpty()) read_presets({file}, replaces);
}

void FileCommands::replace_preset(const QString& name) {
  const std::optional<Preset> named = preset_named(name.toStdString(), session_.shape());
  named ? session_.document().replace(PresetText::of(*named)) : read_presets({name}, true);
}

void FileCommands::read_presets(const QStringList& files, bool replaces,
                                const QMap<QString, QString>& servers) {
  const auto read = [files, servers,
                     shape =
                         session_.workbench() ? session_.shape() : ModelShape()](const Progress&) {
    ReadPresets all;
    for (const QString& file : files) {
      try {
        all.presets.push_back(PresetText::load(file, shape, servers.value(file).toStdString()));
      } catch (const SeveralServers& several) {
        return ReadPresets{{}, file, texts(several.names)};
      }
      const PresetText& last = all.presets.back();
      resolve(last.preset, shape);  // it refuses a pattern that runs away
      if (all.gguf.empty() && last.foreign) all.gguf = gguf_on_disk_for(*last.foreign, last.server);
    }
    return all;
  };
  session_.jobs().start(Jobs::Kind::read, read, [=, this](const ReadPresets& all) {
    if (all.ambiguous.isEmpty()) {
      take_presets(all.presets, replaces);
      for (const QString& file : files) emit file_used(file);
      if (!all.gguf.empty() && session_.shows_sample() &&
          !session_.jobs().is_running(Jobs::Kind::load))
        session_.open_config(all.gguf);
      return;
    }
    auto* question = named("server_question", new QInputDialog(window_));
    question->setAttribute(Qt::WA_DeleteOnClose);
    question->setWindowTitle("Choose a server");
    question->setLabelText("This file has several servers. Which one do you mean?");
    question->setOption(QInputDialog::UseListViewForComboBoxItems);
    question->setComboBoxItems(all.servers);
    connect(question, &QInputDialog::textValueSelected, this, [=, this](const QString& server) {
      QMap<QString, QString> chosen = servers;
      chosen[all.ambiguous] = server;
      read_presets(files, replaces, chosen);
    });
    question->open();
  });
}

void FileCommands::take_presets(const std::vector<PresetText>& presets, bool replaces) {
  Document& document = session_.document();
  // As on the command line, the first server counts.
  const auto served =
      std::ranges::find_if(presets, [](const PresetText& one) { return one.server.has_value(); });
  document.history().beginMacro(replaces ? "Replace the preset" : "Add a preset");
  if (served != presets.end())
    session_.choose_deployment(with_server(session_.choice(), served->server.value()), {});
  for (const PresetText& preset : presets)
    replaces ? document.replace(preset) : document.add_or_replace(preset);
  document.history().endMacro();
  emit succeeded({});
  if (served != presets.end()) emit server_imported(text(served->foreign.value().path));
  if (presets.back().foreign && session_.workbench()) emit imported();
}

void FileCommands::save_preset() {
  Document& document = session_.document();
  const QString file =
      ask_where_to_save("Save the preset", kYamlFiles,
                        document.file().isEmpty() ? file_name_for(document.preset().name) + ".yaml"
                                                  : document.file());
  if (file.isEmpty()) return;
  session_.jobs().start(
      Jobs::Kind::write, [save = document.saver(file)](const Progress&) { return save(); },
      [this, file](const std::function<void()>& note_saved) {
        note_saved();
        emit succeeded("Saved " + file);
        emit file_used(file);
      });
}

void FileCommands::save_figure(Figure& figure, Figure::Format format) {
  const QString ending = QStringList{"png", "pdf", "csv", "svg"}[static_cast<int>(format)];
  // Taken first, since results may arrive while the dialog is open.
  const std::function<QByteArray()> encode = figure.encoder(format);
  write(ask_where_to_save("Save the plot", QString("%1 (*.%2)").arg(ending.toUpper(), ending),
                          file_name_for(figure.title().toLower().toStdString()) + "." + ending),
        std::array{png_kind, pdf_kind, csv_kind, svg_kind}[static_cast<int>(format)](),
        [encode](const Output& output, const Progress&) { output.write(encode().toStdString()); });
}

void FileCommands::calibrate() {
  const QStringList files =
      QFileDialog::getOpenFileNames(window_, "Calibrate on texts or captures");
  if (!files.isEmpty()) session_.calibrate(files);
}

void FileCommands::compare_dequantized() {
  const QString file = QFileDialog::getOpenFileName(window_, "Compare dequantized keys and values",
                                                    {}, "Tensors (*.safetensors)");
  if (!file.isEmpty()) session_.compare_dequantized(file);
}

void FileCommands::load_scales() {
  const QString folder =
      QFileDialog::getExistingDirectory(window_, "Load the scales of a checkpoint");
  if (!folder.isEmpty()) session_.load_scales(folder);
}

}  // namespace kvlens
