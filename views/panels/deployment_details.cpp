#include "views/panels/deployment_details.h"

#include <cmath>

#include "core/base/text.h"
#include "core/workbench/tables/server_text.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr double kMostGibibytes = 1e6;

std::optional<int64_t> bytes_in(const QDoubleSpinBox& box) {
  if (box.value() == 0) return std::nullopt;
  return std::llround(box.value() * 0x1p30);
}

void show_number(QDoubleSpinBox& box, double value) {
  const QSignalBlocker quiet(box);
  box.setValue(value);
}

QString imported_text(const ServerSetup& server) {
  QStringList lines{text(server_sentence("The imported config", server))};
  QStringList flags;
  for (const auto& [name, value] : server.flags)
    flags << (value.empty() ? text(name) : text(name) + "=" + text(value));
  if (!flags.isEmpty()) lines << "Its other settings count too: " + flags.join(", ") + ".";
  return text(without_secrets(lines.join('\n').toStdString()));
}

}  // namespace

DeploymentDetails::DeploymentDetails() {
  set_up_fields();
  setFocusProxy(weights_);
  form_->addRow("Weights", weights_);
  form_->addRow("Memory of each GPU", vram_);
  form_->addRow("Memory utilization", utilization_);
  form_->addRow(drafts_);
  form_->addRow(server_);
  form_->addRow(row_of({nullptr, forget_, reset_}));

  const auto on = [this](auto* field, auto signal, const char* description, auto change) {
    connect(field, signal, this, [=, this] {
      DeploymentChoice edited = choice_;
      change(edited);
      emit edit_requested(edited, description, qobject_cast<QDoubleSpinBox*>(field) != nullptr);
    });
  };
  on(weights_, &QDoubleSpinBox::valueChanged, "Change the weights' size",
     [this](DeploymentChoice& choice) { choice.weight_bytes = bytes_in(*weights_); });
  on(vram_, &QDoubleSpinBox::valueChanged, "Change the GPU's memory",
     [this](DeploymentChoice& choice) {
       choice.vram_bytes = bytes_in(*vram_);
       // The bar names the default GPU, so this is that one with other memory.
       if (choice.vram_bytes && !choice.gpu && !choice_.vram_bytes) choice.gpu = default_gpu();
     });
  on(utilization_, &QDoubleSpinBox::valueChanged, "Change the memory utilization",
     [this](DeploymentChoice& choice) { choice.sizes.utilization = utilization_->value(); });
  on(drafts_, &QCheckBox::clicked, "Change multi-token prediction",
     [this](DeploymentChoice& choice) { choice.drafts = drafts_->isChecked(); });
  on(forget_, &QPushButton::clicked, "Forget the imported config",
     [](DeploymentChoice& choice) { choice.server.reset(); });
  on(reset_, &QPushButton::clicked, "Reset the deployment",
     [](DeploymentChoice& choice) { choice = {}; });
}

void DeploymentDetails::set_up_fields() {
  for (QDoubleSpinBox* box : {weights_, vram_}) {
    box->setRange(0, kMostGibibytes);
    box->setSuffix(" GiB");
  }
  for (QDoubleSpinBox* box : {weights_, vram_, utilization_}) box->setKeyboardTracking(false);
  weights_->setSpecialValueText("the model's own");
  weights_->setToolTip(
      "The size of the weights on all GPUs together. Type it if you serve another checkpoint of "
      "this model, such as a quantized one. Type 0 for the model's own.");
  vram_->setSpecialValueText("the GPU's own");
  vram_->setToolTip("In place of the GPU's own memory size. Type 0 for its own.");
  utilization_->setRange(0.01, 1);
  utilization_->setSingleStep(0.05);
  utilization_->setToolTip("The share of each GPU's memory for the weights and the KV cache");
}

void DeploymentDetails::present_weights(std::optional<int64_t> bytes) {
  show_number(*weights_, static_cast<double>(bytes.value_or(0)) / 0x1p30);
}

void DeploymentDetails::present(const DeploymentChoice& choice, const Deployment& deployment,
                                const ModelShape& shape) {
  choice_ = choice;
  show_number(*vram_, static_cast<double>(deployment.gpu.memory_bytes) / 0x1p30);
  show_number(*utilization_, deployment.utilization);
  drafts_->setChecked(choice.drafts);
  drafts_->setVisible(choice.drafts || (shape.non_cache && shape.non_cache->draft_layers > 0));
  server_->setText(choice.server ? imported_text(*choice.server) : "");
  server_->setVisible(choice.server.has_value());
  forget_->setVisible(choice.server.has_value());
  enable_if(reset_, choice != DeploymentChoice(), "The deployment already has its defaults.");
}

}  // namespace kvlens
