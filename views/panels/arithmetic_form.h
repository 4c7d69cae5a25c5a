#pragma once

#include <QComboBox>
#include <QGroupBox>

#include "core/runtime/backend/arithmetic.h"
#include "views/widgets.h"

namespace kvlens {

/// The types of attention's queries and probabilities. Their fixed scales are set in the YAML.
class ArithmeticForm : public QGroupBox {
  Q_OBJECT

 public:
  ArithmeticForm();
  void present(Arithmetic arithmetic);

 signals:
  void edited(kvlens::Arithmetic arithmetic);

 private:
  void offer(QComboBox* box, Operand Arithmetic::*operand);

  Arithmetic arithmetic_;
  QComboBox* queries_ = named("query_type", new QComboBox);
  QComboBox* probabilities_ = named("probability_type", new QComboBox);
};

}  // namespace kvlens
