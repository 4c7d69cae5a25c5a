#include "app/window/status_bar.h"

#include "core/base/text.h"
#include "core/deploy/engines/allocation.h"
#include "core/model/weights/model_names.h"
#include "core/workbench/tables/deployment_text.h"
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
  device->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);  // it is cut short first
  for (QLabel* label : {model_, size_, device}) {
    label->setWordWrap(false);
    label->setContentsMargins(6, 0, 12, 0);
    addWidget(label, label == device ? 1 : 0);
  }
  connect(&session, &Session::plans_changed, this, &StatusBar::show_plan);
}

void StatusBar::show_plan() {
  const Workbench& workbench = *session_.workbench();
  const QString tokens = QString(", %1 tokens").arg(session_.tokens());
  model_->setText(text(provenance_name(session_.shape())) + (workbench.has_tensors() ? tokens
                                                             : workbench.has_text()
                                                                 ? tokens + ", results only"
                                                                 : ", config only"));
  const Deployment& deployment = session_.deployment();
  const Allocation size = allocation(session_.plan(), deployment, deployment.context);
  size_->setText(QString("%1 bits per value, %2% saved (%3 instead of %4 at %5 tokens, %6)")
                     .arg(size.bits_per_value(), 0, 'f', 2)
                     .arg(qRound(100 * size.saved()))
                     .arg(text(byte_size(size.bytes)), text(byte_size(size.unquantized_bytes)),
                          in_kibi(deployment.context),
                          text(allocation_text(session_.plan(), size))));
  size_->setToolTip(
      "The KV cache of one sequence at the deployment's context, compared with no quantization. It "
      "includes scales, unquantized tokens and ignored layers.");
}

}  // namespace kvlens
