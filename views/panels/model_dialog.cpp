#include "views/panels/model_dialog.h"

#include <QDialogButtonBox>
#include <QFileDialog>
#include <QHeaderView>

#include "core/base/text.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr size_t kMostBytesShown = 50'000;
constexpr const char* kTypedName = "your text";
constexpr size_t kLocalRows = 7;
enum LocalColumn { kNameColumn, kSourceColumn, kQuantizationColumn, kSizeColumn };

}  // namespace

ModelDialog::ModelDialog(QWidget* parent) : QDialog(parent) {
  setWindowTitle("Load a model");
  set_up_fields();
  set_up_list();
  auto* ids = named("choose_token_ids", new QPushButton("File…"));
  auto* browse = new QPushButton("Folder…");
  auto* gguf = named("choose_gguf", new QPushButton("GGUF…"));

  auto* buttons = new QDialogButtonBox(QDialogButtonBox::Cancel);
  QPushButton* load = named("load_model", buttons->addButton("Load", QDialogButtonBox::AcceptRole));
  QPushButton* config =
      named("load_config", buttons->addButton("Config only", QDialogButtonBox::ActionRole));
  config->setToolTip(
      "Open the model without its weights. You can still edit presets, estimate memory and "
      "latency, and export.");
  form_->addRow("Model", row_of({model_, gguf, browse}));
  form_->addRow("", new QLabel("A Hub model is downloaded unless it is on this disk."));
  form_->addRow("On this disk", local_);
  form_->addRow("Chats or text", text_);
  form_->addRow("", files_note_);
  form_->addRow("", text_buttons());
  form_->addRow("Or token ids", row_of({token_ids_, ids}));
  form_->addRow("Run at most", row_of({tokens_, new QLabel("in"), dtype_, nullptr,
                                       new QLabel("Queries to keep"), queries_}));
  auto* column = new QVBoxLayout(this);
  column->addLayout(form_, 1);
  column->addWidget(error_notice_);
  column->addWidget(buttons);
  load->setDefault(true);
  for (QPushButton* other : {gguf, browse, ids}) other->setAutoDefault(false);
  text_->setTabChangesFocus(true);
  // Text boxes would take a dropped file for its name.
  for (QWidget* part : findChildren<QWidget*>()) part->setAcceptDrops(false);
  setAcceptDrops(true);
  offer_local({});
  set_texts({});
  resize(780, 580);

  for (QPushButton* button : {load, config}) {
    const auto follow = [button](const QString& name) {
      enable_if(button, !name.trimmed().isEmpty(), "Choose a model first.");
    };
    follow({});
    connect(model_, &QLineEdit::textChanged, button, follow);
  }
  connect(config, &QPushButton::clicked, this, [this] {
    reject();
    emit config_requested();
  });
  connect(ids, &QPushButton::clicked, this, &ModelDialog::choose_token_ids);
  connect(gguf, &QPushButton::clicked, this, &ModelDialog::choose_gguf);
  connect(browse, &QPushButton::clicked, this, &ModelDialog::choose_folder);
  connect(buttons, &QDialogButtonBox::accepted, this, &QDialog::accept);
  connect(buttons, &QDialogButtonBox::rejected, this, &QDialog::reject);
}

QHBoxLayout* ModelDialog::text_buttons() {
  auto* files = named("choose_texts", new QPushButton("Files…"));
  auto* folder = named("choose_text_folder", new QPushButton("Folder…"));
  files->setToolTip("Chats or texts as JSON Lines or a JSON array, or plain texts");
  folder->setToolTip("All such files in a folder, and in its subfolders");
  for (QPushButton* button : {files, folder}) button->setAutoDefault(false);
  scores_prompts_->setToolTip("By default, only the assistant's turns are scored");
  connect(files, &QPushButton::clicked, this, [this] {
    const QStringList chosen = QFileDialog::getOpenFileNames(this, "Chats or texts");
    if (!chosen.isEmpty()) emit texts_chosen(chosen);
  });
  connect(folder, &QPushButton::clicked, this, [this] {
    const QString chosen = QFileDialog::getExistingDirectory(this, "A folder of chats or texts");
    if (!chosen.isEmpty()) emit texts_chosen({chosen});
  });
  connect(text_->document(), &QTextDocument::modificationChanged, this, [this](bool is_edited) {
    form_->setRowVisible(files_note_, !is_edited && !files_.empty());
  });
  return row_of({files, folder, nullptr, scores_prompts_});
}

void ModelDialog::set_up_fields() {
  model_->setPlaceholderText("owner/model, owner/model:Q4_K_M, an Ollama name, a GGUF or a folder");
  text_->setPlaceholderText(
      "Choose, drop or paste chats like your real traffic, as JSON Lines; or any text. If you "
      "leave it empty, a model-written text is used.");
  token_ids_->setPlaceholderText("A JSON file of token ids, to use instead of the text");
  token_ids_->setClearButtonEnabled(true);
  connect(token_ids_, &QLineEdit::textChanged, this, [this](const QString& file) {
    enable_if(text_, file.trimmed().isEmpty(), "The file of token ids replaces the text.");
  });
  tokens_->setSpecialValueText("the default length");
  tokens_->setToolTip(QString("The default is the first %1 tokens of a text, or all token ids.")
                          .arg(kDefaultTokens));
  queries_->setRange(0, kMaxTokens);
  queries_->setValue(kDefaultQueries);
  queries_->setToolTip("The attention metrics are measured at this many positions of the text");
  dtype_->setToolTip(
      "The dtype to run the model in. A 16-bit dtype halves the capture's memory. Automatic is "
      "float32, but a GPU measures a large model's KL in float16 where that is exact enough.");
}

void ModelDialog::set_up_list() {
  local_->setHeaderLabels({"Model", "Source", "Weights", "Size"});
  local_->headerItem()->setTextAlignment(kSizeColumn, Qt::AlignRight | Qt::AlignVCenter);
  local_->setRootIsDecorated(false);
  local_->setAllColumnsShowFocus(true);
  local_->setTextElideMode(Qt::ElideMiddle);  // a tag is at the end
  local_->header()->setStretchLastSection(false);
  local_->header()->setSectionResizeMode(QHeaderView::ResizeToContents);
  local_->header()->setSectionResizeMode(kNameColumn, QHeaderView::Stretch);
  const auto take_selected = [this] {
    for (const QTreeWidgetItem* item : local_->selectedItems())
      set_model(item->data(kNameColumn, Qt::UserRole).toString());
  };
  connect(local_, &QTreeWidget::itemClicked, this, take_selected);
  connect(local_, &QTreeWidget::itemSelectionChanged, this, take_selected);
  connect(local_, &QTreeWidget::itemDoubleClicked, this, &QDialog::accept);
}

ModelRequest ModelDialog::request() const {
  ModelRequest request{.model = path_in(*model_).toStdString(),
                       .texts = files_,
                       .dtype = dtype_->dtype(),
                       .scores_prompts = scores_prompts_->isChecked()};
  if (text_->document()->isModified()) {
    request.texts.clear();
    if (std::string typed = exact_text(*text_); !typed.empty())
      request.texts = {{kTypedName, std::move(typed)}};
  }
  if (const std::string ids = path_in(*token_ids_).toStdString(); !ids.empty())
    request.token_ids_file = ids;
  request.tokens = tokens_->count();
  // The default gives way to a short text.
  if (queries_->value() != kDefaultQueries) request.queries = queries_->value();
  return request;
}

void ModelDialog::choose_folder() {
  const QString folder = QFileDialog::getExistingDirectory(this, "The model's folder");
  if (!folder.isEmpty()) set_model(folder);
}

void ModelDialog::choose_gguf() {
  const QString file = QFileDialog::getOpenFileName(this, "A GGUF, or any of its splits", {},
                                                    "GGUF models (*.gguf);;All files (*)");
  if (!file.isEmpty()) set_model(file);
}

void ModelDialog::choose_token_ids() {
  const QString file =
      QFileDialog::getOpenFileName(this, "Token ids", {}, "JSON (*.json);;All files (*)");
  if (!file.isEmpty()) token_ids_->setText(file);
}

void ModelDialog::set_request(const ModelRequest& request) {
  set_model(text(request.model));
  set_texts(request.texts);
  scores_prompts_->setChecked(request.scores_prompts);
  tokens_->setValue(static_cast<int>(request.tokens.value_or(0)));
  token_ids_->setText(text(request.token_ids_file.value_or("").string()));
  queries_->setValue(static_cast<int>(request.queries.value_or(kDefaultQueries)));
  request.dtype ? dtype_->setCurrentText(text(name_of(*request.dtype)))
                : dtype_->setCurrentIndex(0);
}

void ModelDialog::set_texts(std::vector<TextFile> files, const QString& notes) {
  token_ids_->clear();
  files_ = std::move(files);
  const std::string_view first = files_.empty() ? std::string_view() : files_[0].content;
  text_->setPlainText(text(utf8_start(first, kMostBytesShown)));
  text_->document()->setModified(false);
  const bool shows_all = files_.size() == 1 && first.size() <= kMostBytesShown;
  files_note_->setText(
      QString("From %1. %2%3")
          .arg(text(name_of(files_)),
               shows_all
                   ? ""
                   : "The box shows only the start. If you edit it, only what it shows is used. ",
               notes)
          .trimmed());
  form_->setRowVisible(files_note_, !files_.empty());
  error_notice_->set_message({});
}

void ModelDialog::offer_local(const std::vector<LocalModel>& models) {
  local_->clear();
  for (const LocalModel& model : models) {
    auto* item = new QTreeWidgetItem(
        local_, {text(model.name), text(name_of(model.store)), text(model.quantization),
                 model.bytes > 0 ? text(byte_size(model.bytes)) : "config only"});
    item->setData(kNameColumn, Qt::UserRole, text(model.model));
    item->setToolTip(kNameColumn, tooltip(text(model.model)));
    item->setTextAlignment(kSizeColumn, Qt::AlignRight | Qt::AlignVCenter);
  }
  local_->setFixedHeight(static_cast<int>(std::min(models.size(), kLocalRows)) *
                             std::max(local_->sizeHintForRow(0), 0) +
                         local_->header()->sizeHint().height() + 2 * local_->frameWidth());
  form_->setRowVisible(local_, !models.empty());
}

}  // namespace kvlens
