#include "app/window/status_bar.h"

#include "core/base/text.h"
#include "views/wording.h"

namespace kvlens {
namespace {

QString device_text(const Workbench& workbench) {
  const Compute& compute = workbench.compute();
  if (compute.cpu_reason.empty()) return workbench.device_name();
  return workbench.device_name() +
         (compute.backend->device() == Device::cpu ? ": " : "; the model runs on the CPU: ") +
         text(compute.cpu_reason);
}

}  // namespace

StatusBar::StatusBar(Workbench& workbench) : workbench_(workbench) {
  QLabel* device = named("device_status", plain_label(device_text(workbench)));
  device->setToolTip(tooltip(device->text()));
  for (QLabel* label : {model_, size_, device}) {
    label->setWordWrap(false);
    label->setContentsMargins(6, 0, 12, 0);
    addWidget(label);
  }
  connect(&workbench, &Workbench::plans_changed, this, &StatusBar::show_plan);
}

void StatusBar::show_plan() {
  model_->setText(text(workbench_.capture().shape.name) +
                  QString(workbench_.has_tensors() ? ", %1 tokens"
                          : workbench_.has_text()  ? ", %1 tokens, results only"
                                                   : ", config only, at %1 tokens")
                      .arg(workbench_.tokens()));
  const Footprint size = footprint(workbench_.plan(), workbench_.tokens());
  size_->setText(QString("%1 bits a value, %2% saved (%3 instead of %4)")
                     .arg(size.bits_per_value(), 0, 'f', 2)
                     .arg(100 * size.saved(), 0, 'f', 0)
                     .arg(text(byte_size(size.bytes)), text(byte_size(size.unquantized_bytes()))));
  size_->setToolTip(
      "The encoded bytes at this length, with scales, kept tokens and ignored layers, against 16 "
      "bits a value");
}

}  // namespace kvlens
