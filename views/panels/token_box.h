#pragma once

#include <QSpinBox>

namespace kvlens {

/// A number of tokens. As on the command line, "32k" may be typed for 32,768.
class TokenBox : public QSpinBox {
 public:
  TokenBox();

 protected:
  QValidator::State validate(QString& input, int& position) const override;
  int valueFromText(const QString& input) const override;
};

}  // namespace kvlens
