#include "views/panels/needle_form.h"

#include <QHBoxLayout>
#include <QRegularExpression>

#include "core/base/error.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

template <typename Number>
QString list_text(const std::vector<Number>& numbers) {
  QStringList items;
  for (const Number number : numbers) items << QString::number(number);
  return items.join(", ");
}

template <typename Number>
std::vector<Number> read_list(const QLineEdit& box, const char* name, Number least, Number most) {
  static const QRegularExpression separators(R"([,\s%]+)");
  std::vector<Number> numbers;
  for (const QString& item : box.text().split(separators, Qt::SkipEmptyParts)) {
    const std::optional<int64_t> count = parse_count(item.toStdString());
    if (!count || *count < least || *count > most) {
      throw InputError("{}: expected whole numbers from {} to {}, found {}", name, least, most,
                       item.toStdString());
    }
    numbers.push_back(static_cast<Number>(*count));
  }
  if (numbers.empty()) throw InputError("{}: give at least one number", name);
  return numbers;
}

}  // namespace

NeedleForm::NeedleForm() {
  lengths_->setToolTip("Comma-separated prompt lengths in tokens, such as 1k, 4k, 16k");
  depths_->setText(list_text(NeedleGrid().depths));
  depths_->setToolTip("Comma-separated needle positions, in percent of the prompt");
  repeats_->setRange(0, kMostNeedleTrials);
  repeats_->setSpecialValueText("auto");
  repeats_->setToolTip(
      QString("Trials for each length and depth. “auto” gives at least %1 trials in total.")
          .arg(kFewestNeedleTrials));
  setLayout(row_of({new QLabel("Lengths"), lengths_, new QLabel("Depths (%)"), depths_,
                    new QLabel("Repeats"), repeats_}));
  layout()->setContentsMargins(0, 0, 0, 0);
}

void NeedleForm::offer(int64_t suggested) {
  lengths_->setText(list_text(doubling_lengths(suggested)));
}

NeedleGrid NeedleForm::grid() const {
  return {read_list<int64_t>(*lengths_, "Lengths", 1, kMaxTokens),
          read_list(*depths_, "Depths", 0, 100), repeats_->value()};
}

}  // namespace kvlens
