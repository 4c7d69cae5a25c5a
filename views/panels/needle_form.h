#pragma once

#include <QLineEdit>
#include <QSpinBox>

#include "core/measure/quality/haystack.h"
#include "views/widgets.h"

namespace kvlens {

/// The needle test's prompt lengths, depths and repeats.
class NeedleForm : public QWidget {
  Q_OBJECT

 public:
  NeedleForm();

  /// Starts with lengths that double up to `suggested`.
  void offer(int64_t suggested);
  /// Throws `InputError` if a list cannot be read.
  NeedleGrid grid() const;

 private:
  QLineEdit* lengths_ = named("needle_lengths", new QLineEdit);
  QLineEdit* depths_ = named("needle_depths", new QLineEdit);
  QSpinBox* repeats_ = named("needle_repeats", new QSpinBox);
};

}  // namespace kvlens
