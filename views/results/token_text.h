#pragma once

#include <QTextEdit>

#include "core/measure/quality/evaluator.h"

namespace kvlens {

/// A text with each token tinted by the KL of the prediction that it answers. Hovering over a token
/// shows what both models expected there.
class TokenText : public QTextEdit {
  Q_OBJECT

 public:
  TokenText();

  /// Tints run over the two decades below `darkest_kl`. A null result clears the text.
  void present(const SharedQuality& quality, const QString& label, double darkest_kl);
  /// Scrolls to the token that was predicted at this position, and selects it.
  void show_prediction_at(int64_t position);

  /// Rich text for the token under a point of the viewport; empty if there is none.
  QString hover_text(QPoint point) const;

 protected:
  bool viewportEvent(QEvent* event) override;

 private:
  void lay_out(int64_t first_token);
  bool was_predicted(int64_t token) const;
  bool is_scored(int64_t token) const;
  QString quoted(int64_t id) const;

  SharedQuality quality_;
  QString label_;
  double darkest_kl_ = 1;
  int64_t first_token_ = 0;
  // Of the tokens shown, in the document.
  std::vector<int> starts_;
  std::vector<int> ends_;
};

}  // namespace kvlens
