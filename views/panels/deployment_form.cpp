#include "views/panels/deployment_form.h"

#include <QAction>
#include <QFileDialog>
#include <cmath>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/deploy/cost/estimate_curves.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kUsualBatch = 8;
constexpr int64_t kUsualContext = 32768;

}  // namespace

DeploymentForm::DeploymentForm(const QString& device_name) {
  for (const GpuProfile& profile : builtin_gpus()) add_profile(profile);
  const GpuProfile* own = profile_of_device(device_name.toStdString());
  gpu_->setCurrentText(text((own != nullptr ? *own : load_gpu_profile("h100")).title));
  gpus_->setToolTip("The tensor-parallel size: the number of GPUs that each layer is split over");
  gpus_->setSizeAdjustPolicy(QComboBox::AdjustToContents);
  context_->setSizeAdjustPolicy(QComboBox::AdjustToContents);
  batch_->setRange(1, kMaxBatch);
  batch_->setPrefix("Batch of ");
  batch_->setValue(kUsualBatch);
  batch_->setKeyboardTracking(false);
  drafts_->setToolTip("Count the layers for multi-token prediction too");
  auto* open = new QPushButton("Another GPU…");
  open->setToolTip("Open a GPU profile of your own, in YAML");
  QAction* opening = named("open_gpu_profile", new QAction(this));
  connect(open, &QPushButton::clicked, opening, &QAction::trigger);
  connect(opening, &QAction::triggered, this, &DeploymentForm::open_profile);

  auto* column = new QVBoxLayout(this);
  column->setContentsMargins(0, 0, 0, 0);
  column->addLayout(row_of({gpus_, gpu_, open, nullptr}));
  column->addLayout(row_of({batch_, context_, drafts_, nullptr}));
  column->addLayout(row_of({new QLabel("Weights"), weights_, new QLabel("GPU memory utilization"),
                            utilization_, nullptr}));
  column->addWidget(error_notice_);
  set_up_memory_fields();
  for (QComboBox* box : {gpus_, gpu_, context_})
    connect(box, &QComboBox::currentIndexChanged, this, &DeploymentForm::changed);
  connect(batch_, &QSpinBox::valueChanged, this, &DeploymentForm::changed);
  connect(drafts_, &QCheckBox::toggled, this, &DeploymentForm::changed);
}

void DeploymentForm::set_up_memory_fields() {
  weights_->setRange(0, 1e6);
  weights_->setSuffix(" GiB");
  weights_->setSpecialValueText("from the config");
  weights_->setToolTip("The total size of the weights on all GPUs");
  utilization_->setRange(0.01, 1);
  utilization_->setSingleStep(0.05);
  utilization_->setValue(Deployment().utilization);
  utilization_->setToolTip("The share of each GPU's memory for the weights and the KV cache");
  for (QDoubleSpinBox* box : {weights_, utilization_}) {
    box->setKeyboardTracking(false);
    connect(box, &QDoubleSpinBox::valueChanged, this, &DeploymentForm::changed);
  }
}

void DeploymentForm::add_profile(const GpuProfile& profile) {
  profiles_.push_back(profile);
  gpu_->addItem(text(profile.title));
  if (profile.sources.empty()) return;
  gpu_->setItemData(gpu_->count() - 1, tooltip("From " + text(joined(profile.sources, "\nand "))),
                    Qt::ToolTipRole);
}

void DeploymentForm::open_profile() {
  const QString file = QFileDialog::getOpenFileName(this, "Open a GPU profile", {},
                                                    "YAML (*.yaml *.yml);;All files (*)");
  if (file.isEmpty()) return;
  try {
    add_profile(load_gpu_profile(file.toStdString()));
    gpu_->setCurrentIndex(gpu_->count() - 1);
    error_notice_->set_message({});
  } catch (const InputError& error) {
    error_notice_->set_message(error.what());
  }
}

void DeploymentForm::set_model(const ModelShape& shape) {
  const QSignalBlocker quiet(this);
  context_->clear();
  for (const qlonglong tokens : usual_contexts(shape))
    context_->addItem(in_kibi(tokens) + " tokens", tokens);
  context_->setCurrentIndex(context_->findData(qlonglong{std::min(kUsualContext, shape.context)}));
  weights_->setValue(0);
  drafts_->setChecked(false);
  drafts_->setVisible(shape.non_cache && shape.non_cache->draft_layers > 0);
  gpus_->clear();
  for (const int count : usual_gpu_counts(shape)) gpus_->addItem(QString("%1 ×").arg(count), count);
  gpus_->setCurrentIndex(gpus_->findData(fewest_gpus(shape, deployment())));
}

Deployment DeploymentForm::deployment() const {
  return {.gpu = profiles_[gpu_->currentIndex()],
          .context = context_->currentData().toLongLong(),
          .batch = batch_->value(),
          .gpus = gpus_->currentData().toInt(),
          .utilization = utilization_->value(),
          .drafts = drafts_->isChecked(),
          .weight_bytes = weights_->value() > 0
                              ? std::optional<int64_t>(std::llround(weights_->value() * 0x1p30))
                              : std::nullopt};
}

}  // namespace kvlens
