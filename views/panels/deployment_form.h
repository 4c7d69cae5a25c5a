#pragma once

#include <QCheckBox>
#include <QSpinBox>

#include "core/deploy/cost/estimate.h"
#include "views/widgets.h"

namespace kvlens {

/// Chooses the GPUs and the load that estimates are for.
class DeploymentForm : public QWidget {
  Q_OBJECT

 public:
  /// It starts with that device's profile, if there is one.
  explicit DeploymentForm(const QString& device_name);

  /// Offers what suits the model, and picks the fewest GPUs that hold it.
  void set_model(const ModelShape& shape);
  Deployment deployment() const;

 signals:
  void changed();

 private:
  void add_profile(const GpuProfile& profile);
  void open_profile();
  void set_up_memory_fields();

  std::vector<GpuProfile> profiles_;
  QComboBox* gpus_ = named("estimate_gpus", new QComboBox);
  QComboBox* gpu_ = named("estimate_gpu", new QComboBox);
  QSpinBox* batch_ = named("estimate_batch", new QSpinBox);
  QComboBox* context_ = named("estimate_context", new QComboBox);
  QDoubleSpinBox* weights_ = named("estimate_weights", new QDoubleSpinBox);
  QDoubleSpinBox* utilization_ = named("estimate_utilization", new QDoubleSpinBox);
  QCheckBox* drafts_ = named("estimate_drafts", new QCheckBox("With MTP layers"));
  Notice* error_notice_ = named("profile_fault", new Notice(Notice::Tone::error, true));
};

}  // namespace kvlens
