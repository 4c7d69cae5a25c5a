#pragma once

#include <QCheckBox>
#include <QComboBox>
#include <QDialog>
#include <QDropEvent>
#include <QFormLayout>
#include <QLineEdit>
#include <QPlainTextEdit>
#include <QSpinBox>
#include <QTreeWidget>

#include "core/model/forward/model_request.h"
#include "core/model/weights/local_models.h"
#include "views/panels/dtype_box.h"
#include "views/panels/token_box.h"
#include "views/widgets.h"

namespace kvlens {

/// Asks for a model and a text. It keeps both, so a failed load can be corrected and tried again.
class ModelDialog : public QDialog {
  Q_OBJECT

 public:
  explicit ModelDialog(QWidget* parent);

  void set_model(const QString& model) { model_->setText(model); }
  /// Fills in all of it, as a study has it.
  void set_request(const ModelRequest& request);
  /// `notes` are on how they were read.
  void set_texts(std::vector<TextFile> files, const QString& notes = {});
  void offer_local(const std::vector<LocalModel>& models);
  void show_error(const QString& message) { error_notice_->set_message(message); }
  ModelRequest request() const;

 signals:
  /// In place of `accepted`: the weights are not wanted.
  void config_requested();
  void texts_chosen(const QStringList& paths);
  void paths_dropped(const QStringList& paths);

 protected:
  void dragEnterEvent(QDragEnterEvent* event) override { accept_files(*event); }
  void dropEvent(QDropEvent* event) override { emit paths_dropped(accept_files(*event)); }

 private:
  void set_up_fields();
  void set_up_list();
  void choose_folder();
  void choose_gguf();
  void choose_token_ids();
  QHBoxLayout* text_buttons();

  QLineEdit* model_ = named("model_name", new QLineEdit);
  QTreeWidget* local_ = named("local_models", new QTreeWidget);
  QFormLayout* form_ = new QFormLayout;
  std::vector<TextFile> files_;  // they count while the box shows their start unedited
  QLabel* files_note_ = named("model_files", plain_label());
  QCheckBox* scores_prompts_ =
      named("model_scores_prompts", new QCheckBox("Score the prompts of chats too"));
  QPlainTextEdit* text_ = named("model_text", new QPlainTextEdit);
  QLineEdit* token_ids_ = named("model_token_ids", new QLineEdit);
  TokenBox* tokens_ = named("model_tokens", new TokenBox);
  QSpinBox* queries_ = named("model_queries", new QSpinBox);
  DTypeBox* dtype_ = named("model_dtype", new DTypeBox("automatic"));
  Notice* error_notice_ = new Notice(Notice::Tone::error);
};

}  // namespace kvlens
