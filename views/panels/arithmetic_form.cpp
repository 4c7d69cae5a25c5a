#include "views/panels/arithmetic_form.h"

namespace kvlens {

ArithmeticForm::ArithmeticForm() : QGroupBox("Attention arithmetic") {
  offer(queries_, &Arithmetic::queries);
  offer(probabilities_, &Arithmetic::probabilities);
  setLayout(
      row_of({new QLabel("Queries"), queries_, nullptr, new QLabel("Softmax"), probabilities_}));
  queries_->setToolTip(
      "Quantizes the queries. Each has its own scale, unless the YAML sets query_scale.");
  probabilities_->setToolTip(
      "Quantizes the softmax probabilities. Each row has its own scale, unless the YAML sets "
      "probability_scale.");
}

void ArithmeticForm::offer(QComboBox* box, Operand Arithmetic::*operand) {
  box->addItems({"None", "INT8", "FP8"});
  connect(box, &QComboBox::activated, this, [this, operand](int index) {
    Arithmetic next = arithmetic_;
    // A scale was meant for the type that it had.
    if (const auto type = static_cast<OperandType>(index); type != (next.*operand).type)
      next.*operand = {type};
    emit edited(next);
  });
}

void ArithmeticForm::present(Arithmetic arithmetic) {
  arithmetic_ = arithmetic;
  queries_->setCurrentIndex(static_cast<int>(arithmetic.queries.type));
  probabilities_->setCurrentIndex(static_cast<int>(arithmetic.probabilities.type));
}

}  // namespace kvlens
