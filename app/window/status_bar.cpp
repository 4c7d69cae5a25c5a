#include "app/window/status_bar.h"

#include "core/base/text.h"
#include "views/wording.h"

namespace kvlens {
namespace {

QString device_text(const Session& session) {
  Compute& compute = session.compute();
  if (compute.cpu_reason().empty()) return session.device_name();
  return session.device_name() +
         (compute.backend()->device() == Device::cpu ? ": " : "; the model runs on the CPU: ") +
         text(compute.cpu_reason());
}

}  // namespace

StatusBar::StatusBar(Session& session) : session_(session) {
  QLabel* device = named("device_status", plain_label(device_text(session)));
  device->setToolTip(tooltip(device->text()));
  for (QLabel* label : {model_, size_, device}) {
    label->setWordWrap(false);
    label->setContentsMargins(6, 0, 12, 0);
    addWidget(label);
  }
  connect(&session, &Session::plans_changed, this, &StatusBar::show_plan);
}

void StatusBar::show_plan() {
  model_->setText(text(session_.shape().name) +
                  QString(session_.workbench()->has_tensors() ? ", %1 tokens"
                          : session_.workbench()->has_text()  ? ", %1 tokens, results only"
                                                              : ", config only, at %1 tokens")
                      .arg(session_.tokens()));
  const Footprint size = footprint(session_.plan(), session_.tokens());
  size_->setText(QString("%1 bits per value, %2% saved (%3 instead of %4)")
                     .arg(size.bits_per_value(), 0, 'f', 2)
                     .arg(100 * size.saved(), 0, 'f', 0)
                     .arg(text(byte_size(size.bytes)), text(byte_size(size.unquantized_bytes()))));
  size_->setToolTip(
      "The KV cache of one sequence at this length, compared with 16 bits per value. It includes "
      "scales, unquantized tokens and ignored layers.");
}

}  // namespace kvlens
