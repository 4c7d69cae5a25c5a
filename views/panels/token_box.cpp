#include "views/panels/token_box.h"

#include "core/base/attention.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

std::optional<int64_t> count_in(QString input, const QSpinBox& box) {
  return parse_count(input.remove(box.prefix()).remove(box.suffix()).toStdString());
}

}  // namespace

TokenBox::TokenBox() {
  setRange(0, kMaxTokens);
  setSuffix(" tokens");
  setKeyboardTracking(false);
}

QValidator::State TokenBox::validate(QString& input, int& position) const {
  const std::optional<int64_t> count = count_in(input, *this);
  if (!count) return QSpinBox::validate(input, position);
  return *count >= minimum() && *count <= maximum() ? QValidator::Acceptable
                                                    : QValidator::Intermediate;
}

int TokenBox::valueFromText(const QString& input) const {
  const std::optional<int64_t> count = count_in(input, *this);
  return count ? static_cast<int>(*count) : QSpinBox::valueFromText(input);
}

}  // namespace kvlens
