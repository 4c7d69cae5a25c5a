#include "views/panels/model_dialog.h"

#include <QDialogButtonBox>
#include <QFileDialog>

#include "core/base/text.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr std::array kTypes{DType::float32, DType::bfloat16, DType::float16};
constexpr size_t kMostBytesShown = 50'000;
constexpr qsizetype kCachedRows = 5;

}  // namespace

ModelDialog::ModelDialog(QWidget* parent) : QDialog(parent) {
  setWindowTitle("Load a model");
  model_->setPlaceholderText("A Hub name such as owner/model, or a folder");
  text_->setPlaceholderText(
      "Type or paste text like your real traffic. Left empty, a model-written sample is used.");
  tokens_->setRange(1, kMaxTokens);
  tokens_->setValue(kDefaultTokens);
  for (const DType dtype : kTypes) dtype_->addItem(text(name_of(dtype)));
  dtype_->setToolTip("The model's arithmetic; 16-bit types halve the capture's memory");

  auto* browse = new QPushButton("Folder…");
  auto* read = new QPushButton("Read a text file…");
  auto* buttons = new QDialogButtonBox(QDialogButtonBox::Cancel);
  QPushButton* load = named("load_model", buttons->addButton("Load", QDialogButtonBox::AcceptRole));
  QPushButton* config =
      named("load_config", buttons->addButton("Config only", QDialogButtonBox::ActionRole));
  config->setToolTip("Layers, memory, estimated latency and export, with no weights");
  form_->addRow("Model", row_of({model_, browse}));
  form_->addRow(
      "", new QLabel("Llama, Mistral, Qwen, GLM-4.5, DeepSeek, Gemma, Phi-3, gpt-oss or GPT-2.\n"
                     "A Hub model is downloaded unless it is cached."));
  form_->addRow("Cached", cached_);
  form_->addRow("Text", text_);
  form_->addRow("", row_of({read, nullptr, new QLabel("At most"), tokens_, new QLabel("tokens, in"),
                            dtype_}));
  auto* column = new QVBoxLayout(this);
  column->addLayout(form_, 1);
  column->addWidget(fault_);
  column->addWidget(buttons);
  load->setDefault(true);
  for (QPushButton* other : {browse, read}) other->setAutoDefault(false);
  text_->setTabChangesFocus(true);
  cached_->setToolTip("Models in the Hub's cache on this machine");
  offer_cached({});
  resize(680, 460);
  connect(cached_, &QListWidget::itemClicked, this,
          [this](QListWidgetItem* item) { set_model(item->text()); });
  connect(cached_, &QListWidget::itemSelectionChanged, this, [this] {
    for (const QListWidgetItem* item : cached_->selectedItems()) set_model(item->text());
  });

  for (QPushButton* button : {load, config}) {
    button->setEnabled(false);
    connect(model_, &QLineEdit::textChanged, button,
            [button](const QString& name) { button->setEnabled(!name.trimmed().isEmpty()); });
  }
  connect(config, &QPushButton::clicked, this, [this] {
    reject();
    emit config_requested();
  });
  connect(browse, &QPushButton::clicked, this, &ModelDialog::choose_folder);
  connect(read, &QPushButton::clicked, this, [this] {
    const QString file = QFileDialog::getOpenFileName(this, "A UTF-8 text");
    if (!file.isEmpty()) emit text_file_chosen(file);
  });
  connect(buttons, &QDialogButtonBox::accepted, this, &QDialog::accept);
  connect(buttons, &QDialogButtonBox::rejected, this, &QDialog::reject);
}

ModelRequest ModelDialog::request() const {
  QString model = model_->text().trimmed();
  if (model.startsWith("~/")) model.replace(0, 1, QDir::homePath());
  ModelRequest request{.model = model.toStdString(),
                       .text = exact_text(*text_),
                       .dtype = kTypes[dtype_->currentIndex()]};
  if (!given_text_.empty() && !text_->document()->isModified()) {
    request.text = given_text_;
    request.text_name = given_name_;
  }
  if (request.text.empty()) {
    request.text = sample_text();
    request.text_name = kSampleName;
  }
  // The default also gives way to a model with a shorter context.
  if (tokens_->value() != kDefaultTokens) request.tokens = tokens_->value();
  return request;
}

void ModelDialog::choose_folder() {
  const QString folder = QFileDialog::getExistingDirectory(this, "The model's folder");
  if (!folder.isEmpty()) set_model(folder);
}

void ModelDialog::set_request(const ModelRequest& request) {
  set_model(text(request.model));
  set_text(request.text == sample_text() ? "" : request.text, request.text_name);
  tokens_->setValue(static_cast<int>(request.tokens.value_or(kDefaultTokens)));
  dtype_->setCurrentText(text(name_of(request.dtype)));
}

void ModelDialog::set_text(const std::string& content, const std::string& name) {
  given_text_ = content;
  given_name_ = name;
  text_->setPlainText(text(std::string_view(content).substr(0, kMostBytesShown)));
  if (content.size() > kMostBytesShown) {
    text_->appendPlainText("\n[All " + text(byte_size(std::ssize(content))) +
                           " are used. Once you edit here, only this start of it is.]");
  }
  text_->document()->setModified(false);
  fault_->set_message({});
}

void ModelDialog::offer_cached(const QStringList& models) {
  cached_->clear();
  cached_->addItems(models);
  cached_->setFixedHeight(static_cast<int>(std::min(models.size(), kCachedRows)) *
                              std::max(cached_->sizeHintForRow(0), 0) +
                          2 * cached_->frameWidth());
  form_->setRowVisible(cached_, !models.isEmpty());
}

}  // namespace kvlens
