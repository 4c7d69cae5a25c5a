#include "views/panels/deployment_bar.h"

#include <QFileDialog>
#include <QLineEdit>
#include <QRegularExpression>
#include <cmath>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/deploy/cost/estimate_curves.h"
#include "core/deploy/engines/registry.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr const char* kOnlyMemory = "Only a memory size…";
constexpr const char* kProfileFile = "A profile from a file…";

QString gpus_text(int count) { return QString("%1 ×").arg(count); }
QString batch_text(int count) {
  return QString("%1 sequence%2").arg(count).arg(count == 1 ? "" : "s");
}
QString context_text(int64_t tokens) { return in_kibi(tokens) + " tokens"; }

template <typename Count, typename Spell>
void offer_counts(TypedBox& box, const std::vector<Count>& counts, Count value, Spell spell) {
  QStringList items;
  for (const Count count : counts) items << spell(count);
  if (!box.lineEdit()->isModified()) set_items(&box, items, -1);
  box.show_value(spell(value));
}

/// Nothing for an empty box, which stands for the default.
template <typename Count>
std::optional<Count> typed_count(QString value, const char* field, Count most) {
  static const QRegularExpression units(R"(\s*(tokens?|sequences?|gpus?|[×x])$|,(?=\d{3}))",
                                        QRegularExpression::CaseInsensitiveOption);
  if (value.isEmpty()) return std::nullopt;
  const std::string typed = value.toStdString();
  const std::optional<int64_t> count = parse_count(value.remove(units).toStdString());
  if (!count || *count < 1 || *count > most) {
    throw InputError("{} must be a whole number from 1 to {}, not '{}'.", field, count_text(most),
                     typed);
  }
  return static_cast<Count>(*count);
}

/// Makers say GB for GiB of a GPU's memory.
std::optional<int64_t> typed_memory(const QString& value) {
  static const QRegularExpression size(R"(^(?:GPU with )?(\d{1,6}(?:\.\d+)?)\s*(?:g|gb|gib)?$)",
                                       QRegularExpression::CaseInsensitiveOption);
  const double gibibytes = size.match(value).captured(1).toDouble();
  return gibibytes > 0 ? std::optional<int64_t>(std::llround(gibibytes * 0x1p30)) : std::nullopt;
}

/// By a part of its title that no other has. "4090" is a GPU, and not its memory.
const GpuProfile* typed_profile(const std::vector<GpuProfile>& profiles, const QString& value) {
  const QRegularExpression part("\\b" + QRegularExpression::escape(value) + "\\b(?! GB)",
                                QRegularExpression::CaseInsensitiveOption);
  std::vector<const GpuProfile*> found;
  for (const GpuProfile& profile : profiles) {
    if (value == text(profile.title)) return &profile;
    if (text(profile.title).contains(part)) found.push_back(&profile);
  }
  const bool is_size = value.endsWith('b', Qt::CaseInsensitive) && typed_memory(value);
  return found.size() == 1 && !is_size ? found.front() : nullptr;
}

}  // namespace

DeploymentBar::DeploymentBar() : profiles_(builtin_gpus().begin(), builtin_gpus().end()) {
  engine_->addItem("");
  for (const Engine* engine : engines()) engine_->addItem(text(engine->title));
  engine_->addItem("no engine: the codecs alone");
  engine_->setMaxVisibleItems(kLongList);
  engine_->setSizeAdjustPolicy(QComboBox::AdjustToContents);
  setLayout(row_of({new QLabel("Serve with"), engine_, new QLabel("on"), gpus_, gpu_,
                    new QLabel("for"), batch_, new QLabel("of"), context_, weights_, nullptr}));
  layout()->setContentsMargins(0, 0, 0, 0);
  present_weights({});
  explain();

  connect(details_, &DeploymentDetails::edit_requested, this, &DeploymentBar::edit_requested);
  connect(engine_, &QComboBox::activated, this, [this](int item) {
    edit("Change the engine", [item](DeploymentChoice& choice) {
      choice.engine = item > 0 && item <= std::ssize(engines()) ? engines()[item - 1] : nullptr;
      if (item == 0) choice.engine.reset();
    });
  });
  connect(gpu_, &TypedBox::entered, this, &DeploymentBar::enter_gpu);
  const auto on_count = [this]<typename Count>(TypedBox* box, const char* field,
                                               std::optional<Count> ServerSizes::*size,
                                               Count most) {
    connect(box, &TypedBox::entered, this, [=, this](const QString& value) {
      edit("Change " + QString(field).replace(0, 1, 't'),
           [&](DeploymentChoice& choice) { choice.sizes.*size = typed_count(value, field, most); });
    });
  };
  on_count(gpus_, "The number of GPUs", &ServerSizes::gpus, kMaxRanks);
  on_count(batch_, "The number of sequences", &ServerSizes::batch, kMaxBatch);
  on_count(context_, "The context", &ServerSizes::context, int64_t{kMaxTokens});
}

void DeploymentBar::explain() {
  engine_->setToolTip(wrapping_tooltip(
      "The engine whose memory, rounding and speed all figures are for. A preset's own engine is "
      "the one that it is named after or came from. With no engine, sizes are the encoded bytes."));
  gpus_->setToolTip("The number of GPUs that the model is split over, as by tensor parallelism");
  batch_->setToolTip("The number of sequences that are served at once");
  context_->setToolTip(wrapping_tooltip(
      "The length of each sequence. Type any number, such as 20000 or 32k. Clear it for the "
      "default: that of an imported config, or else the model's limit."));
  weights_->setToolTip("Set the weights' size, the GPU's memory and its utilization");
}

void DeploymentBar::edit(const QString& description,
                         const std::function<void(DeploymentChoice&)>& change) {
  DeploymentChoice edited = choice_;
  try {
    change(edited);
  } catch (const InputError& error) {
    return emit refused(error.what());
  }
  emit refused({});
  emit edit_requested(edited, description, false);
}

void DeploymentBar::enter_gpu(const QString& value) {
  const bool is_file = value == kProfileFile;
  const QString name = is_file ? QFileDialog::getOpenFileName(this, "Open a GPU profile", {},
                                                              "YAML (*.yaml *.yml);;All files (*)")
                               : value;
  if (is_file && name.isEmpty()) return;
  edit("Change the GPU", [&](DeploymentChoice& choice) {
    choice.gpu.reset();
    choice.vram_bytes.reset();
    if (name.isEmpty()) return;
    if (const GpuProfile* listed = typed_profile(profiles_, name)) {
      choice.gpu = *listed;
    } else {
      choice.vram_bytes = name == kOnlyMemory ? memory_bytes_ : typed_memory(name);
      if (!choice.vram_bytes) choice.gpu = load_gpu_profile(name.toStdString());
    }
  });
  if (value != kOnlyMemory) return;
  // Once the box shows the size, it is ready to be typed over.
  QMetaObject::invokeMethod(gpu_->lineEdit(), &QLineEdit::selectAll, Qt::QueuedConnection);
}

void DeploymentBar::show_gpu(const GpuProfile& gpu) {
  if (choice_.gpu && std::ranges::count(profiles_, *choice_.gpu) == 0) {
    std::erase_if(profiles_,
                  [&](const GpuProfile& own) { return own.title == choice_.gpu->title; });
    profiles_.insert(profiles_.begin(), *choice_.gpu);
  }
  QStringList items{kOnlyMemory, kProfileFile};
  for (const GpuProfile& profile : profiles_) items << text(profile.title);
  if (!gpu_->lineEdit()->isModified()) set_items(gpu_, items, -1);
  gpu_->show_value(text(gpu.title));
  gpu_->setToolTip(wrapping_tooltip(
      text(gpu.title + " has " + byte_size(gpu.memory_bytes) + ".\n") +
      "Pick a GPU, or type its name or only its memory, such as 4090 or 24 GB." +
      (gpu.sources.empty() ? "" : text("\nIts figures are from " + joined(gpu.sources, "; ")))));
  memory_bytes_ = gpu.memory_bytes;
}

void DeploymentBar::present(const DeploymentChoice& choice, const Deployment& deployment,
                            const ModelShape& shape, const Engine* own) {
  choice_ = choice;
  is_read_ = shape.non_cache && shape.non_cache->is_read;
  engine_->setItemText(
      0, choice.engine ? "each preset's own engine"
                       : "each preset's own: " + (own != nullptr ? text(own->title) : "none"));
  engine_->setCurrentIndex(!choice.engine ? 0
                           : *choice.engine == nullptr
                               ? engine_->count() - 1
                               : engine_->findText(text((*choice.engine)->title)));
  offer_counts(*gpus_, usual_gpu_counts(shape, own, deployment.flags.value_or(EngineFlags())),
               deployment.gpus, gpus_text);
  show_gpu(deployment.gpu);
  offer_counts(*batch_, {1, 2, 4, 8, 16, 32, 64, 128, 256}, deployment.batch, batch_text);
  offer_counts(*context_, usual_contexts(shape), deployment.context, context_text);
  details_->present(choice, deployment, shape);
}

void DeploymentBar::present_weights(std::optional<int64_t> bytes) {
  const QString size = choice_.weight_bytes ? text(byte_size(*choice_.weight_bytes))
                       : bytes              ? (is_read_ ? "" : "≈ ") + text(byte_size(*bytes))
                                            : "of unknown size";
  details_->present_weights(choice_.weight_bytes ? choice_.weight_bytes : bytes);
  weights_->setText("Weights " + size + " ▾");
}

void DeploymentBar::finish_typing() {
  for (TypedBox* box : {gpus_, gpu_, batch_, context_}) box->finish_typing();
}

}  // namespace kvlens
