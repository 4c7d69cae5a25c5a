#include "views/results/token_text.h"

#include <QAbstractTextDocumentLayout>
#include <QMouseEvent>
#include <QScrollBar>
#include <QStringDecoder>
#include <QToolTip>
#include <cmath>

#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

/// More would hold up the window while they are laid out.
constexpr int64_t kTokensPerPage = 4096;
/// Few formats keep the document light.
constexpr int kShades = 12;

}  // namespace

TokenText::TokenText() {
  setReadOnly(true);
  setUndoRedoEnabled(false);
  viewport()->setMouseTracking(true);
}

void TokenText::present(const SharedQuality& quality, const QString& label, double darkest_kl) {
  label_ = label;
  if (quality == quality_ && darkest_kl == darkest_kl_) return;
  if (quality && quality_ && quality->baseline != quality_->baseline) first_token_ = 0;
  quality_ = quality;
  darkest_kl_ = darkest_kl;
  const int scrolled = verticalScrollBar()->value();
  lay_out(first_token_);
  verticalScrollBar()->setValue(scrolled);
}

bool TokenText::was_predicted(int64_t token) const {
  return !std::ranges::binary_search(quality_->baseline->window_starts, token);
}

bool TokenText::is_scored(int64_t token) const {
  return was_predicted(token) && !std::isnan(quality_->predictions.kl[token - 1]);
}

void TokenText::lay_out(int64_t first_token) {
  clear();
  starts_.clear();
  ends_.clear();
  first_token_ = quality_ ? first_token : 0;
  if (!quality_) return;
  const Baseline& baseline = *quality_->baseline;
  const int64_t end = std::min(first_token + kTokensPerPage, std::ssize(baseline.ids));
  QTextCursor cursor(document());
  cursor.beginEditBlock();
  QTextCharFormat heading;
  heading.setFontWeight(QFont::Bold);
  QStringDecoder decoder(QStringDecoder::Utf8);
  double kl = 0;  // a character that takes several tokens shows the largest
  for (int64_t token = first_token; token < end; ++token) {
    if (const Baseline::Part& part = baseline.document_at(token);
        part.positions.begin == token && baseline.documents.size() > 1)
      cursor.insertText((token > first_token ? "\n\n" : "") + text(part.name) + "\n", heading);
    if (is_scored(token)) kl = std::max(kl, quality_->predictions.kl[token - 1]);
    starts_.push_back(cursor.position());
    const QString piece = decoder(QByteArrayView(baseline.bytes_of(baseline.ids[token])));
    const double share = std::clamp(1 + std::log10(kl / darkest_kl_) / 2, 0.0, 1.0);
    QTextCharFormat format;
    format.setBackground(theme::translucent(
        theme::kError, 0.6 * std::pow(std::round(share * kShades) / kShades, 2)));
    if (!is_scored(token) && (was_predicted(token) || baseline.scored.front().begin > 0))
      format.setForeground(theme::translucent(palette().color(QPalette::Text), 0.55));
    cursor.insertText(piece, format);
    ends_.push_back(cursor.position());
    if (!piece.isEmpty()) kl = 0;
  }
  if (end - first_token < std::ssize(baseline.ids)) {
    cursor.insertText(QString("\n\n[These are tokens %1 to %2. Click the chart to see others.]")
                          .arg(first_token)
                          .arg(end - 1),
                      {});
  }
  cursor.endEditBlock();
}

void TokenText::show_prediction_at(int64_t position) {
  if (!quality_) return;
  const Baseline& baseline = *quality_->baseline;
  position = std::clamp<int64_t>(position, -1, std::ssize(baseline.ids) - 1);
  // Nothing follows a window's last token.
  const int64_t token =
      position < 0 ? 0 : std::min(position + 1, baseline.window_at(position).end - 1);
  if (const int64_t page = token / kTokensPerPage * kTokensPerPage; page != first_token_)
    lay_out(page);
  QTextCursor cursor(document());
  cursor.setPosition(starts_[token - first_token_]);
  cursor.setPosition(ends_[token - first_token_], QTextCursor::KeepAnchor);
  setTextCursor(cursor);
}

QString TokenText::quoted(int64_t id) const {
  return "“" + text(quality_->baseline->bytes_of(id)).replace('\n', "↵").toHtmlEscaped() + "”";
}

QString TokenText::hover_text(QPoint point) const {
  const int character = document()->documentLayout()->hitTest(
      point + QPoint(0, verticalScrollBar()->value()), Qt::ExactHit);
  const auto end = std::ranges::upper_bound(ends_, character);
  if (character < 0 || end == ends_.end() || character < starts_[end - ends_.begin()]) return {};
  const int64_t token = first_token_ + (end - ends_.begin());
  const Baseline& baseline = *quality_->baseline;
  QString html = QString("<div style='white-space:pre'><b>%1</b>, token %2")
                     .arg(quoted(baseline.ids[token]), QString::number(token));
  if (!was_predicted(token))
    return html + ". It starts a context window, so it is not predicted.</div>";

  if (!is_scored(token)) return html + ". It is part of a prompt, so it is not scored.</div>";

  const Predictions& exact = baseline.predictions;
  const Predictions& lossy = quality_->predictions;
  const auto row = [](const QString& a, double a_share, const QString& b, double b_share) {
    return QString(
               "<tr><td>%1</td><td align=right>%2</td><td>    %3</td><td align=right>%4</td></tr>")
        .arg(a, text(percent_text(a_share)), b, text(percent_text(b_share)));
  };
  html +=
      QString(
          ": KL %1<table cellspacing=3><tr><th align=left colspan=2>Unquantized</th><th align=left "
          "colspan=2>    %2</th></tr>")
          .arg(text(number_text(lossy.kl[token - 1])), label_.toHtmlEscaped());
  for (size_t rank = 0; rank < TopChoices().size(); ++rank) {
    const TokenChoice& a = exact.choices[token - 1][rank];
    const TokenChoice& b = lossy.choices[token - 1][rank];
    html += row(quoted(a.token), a.probability, quoted(b.token), b.probability);
  }
  const QString own = "<i>actual token</i>";
  return html +
         row(own, std::exp(exact.log_probability[token - 1]), own,
             std::exp(lossy.log_probability[token - 1])) +
         "</table></div>";
}

bool TokenText::viewportEvent(QEvent* event) {
  if (event->type() == QEvent::MouseMove) {
    const auto* move = static_cast<QMouseEvent*>(event);
    QToolTip::showText(move->globalPosition().toPoint(), hover_text(move->position().toPoint()),
                       viewport());
  }
  return QTextEdit::viewportEvent(event);
}

}  // namespace kvlens
