#pragma once

#include <QSpinBox>
#include <optional>

namespace kvlens {

/// A number of tokens. As on the command line, "32k" may be typed for 32,768.
class TokenBox : public QSpinBox {
 public:
  TokenBox();

  /// Nothing for 0, which stands for the default.
  std::optional<int> count() const { return value() > 0 ? std::optional(value()) : std::nullopt; }

 protected:
  QValidator::State validate(QString& input, int& position) const override;
  int valueFromText(const QString& input) const override;
};

}  // namespace kvlens
