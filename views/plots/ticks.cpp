#include "views/plots/ticks.h"

#include "views/wording.h"

namespace kvlens {
namespace {

/// Short labels, and as many as fit the axis.
class Ticker : public QCPAxisTicker {
 public:
  explicit Ticker(const QCPAxis* axis) : axis_(axis) { setTickStepStrategy(tssReadability); }

  void generate(const QCPRange& range, const QLocale& locale, QChar format, int precision,
                QVector<double>& ticks, QVector<double>* /*sub_ticks*/,
                QVector<QString>* labels) override {
    const QRect area = axis_->axisRect()->outerRect();
    const int line = QFontMetrics(axis_->tickLabelFont()).height();
    setTickCount(std::clamp(axis_->orientation() == Qt::Horizontal ? area.width() / (5 * line)
                                                                   : area.height() / (3 * line),
                            3, 10));
    QCPAxisTicker::generate(range, locale, format, precision, ticks, nullptr, labels);
  }

 protected:
  QString getTickLabel(double tick, const QLocale& /*locale*/, QChar /*format*/,
                       int /*precision*/) override {
    return QString::number(tick).replace("e-0", "e-").replace("e+0", "e");
  }

 private:
  const QCPAxis* axis_;
};

/// Powers of ten over a wide range, 1-2-5 over a few decades, and even steps within one.
class LogTicker : public Ticker {
 public:
  using Ticker::Ticker;

 protected:
  QVector<double> createTickVector(double step, const QCPRange& range) override {
    const double decades = std::log10(range.upper / range.lower);
    if (decades < 0.9) return Ticker::createTickVector(step, range);
    const int stride = static_cast<int>(std::ceil(decades / (tickCount() + 1)));
    const bool subdivided = 3 * decades <= tickCount() + 3;
    QVector<double> ticks;
    for (int power = static_cast<int>(std::floor(std::log10(range.lower)));
         power <= std::log10(range.upper); ++power) {
      if (power % stride != 0) continue;
      const double decade = std::pow(10.0, power);
      ticks << decade;
      if (subdivided) ticks << 2 * decade << 5 * decade;
    }
    return ticks;
  }
};

class Log2Ticker : public Ticker {
 public:
  using Ticker::Ticker;

 protected:
  QVector<double> createTickVector(double /*step*/, const QCPRange& range) override {
    const double stride = std::ceil(std::log2(range.upper / range.lower) / (tickCount() + 2));
    QVector<double> ticks;
    for (int power = std::max(qCeil(std::log2(range.lower)), 0); power <= std::log2(range.upper);
         power += static_cast<int>(stride)) {
      ticks << std::exp2(power);
    }
    return ticks;
  }
  QString getTickLabel(double tick, const QLocale& /*locale*/, QChar /*format*/,
                       int /*precision*/) override {
    return in_kibi(qRound64(tick));
  }
};

class IntegerTicker : public Ticker {
 public:
  IntegerTicker(const QCPAxis* axis, std::function<QString(int)> label)
      : Ticker(axis), label_(std::move(label)) {}

 protected:
  double getTickStep(const QCPRange& range) override {
    return std::max(1.0, std::floor(Ticker::getTickStep(range)));
  }
  QString getTickLabel(double tick, const QLocale& /*locale*/, QChar /*format*/,
                       int /*precision*/) override {
    return label_ ? label_(qRound(tick)) : QString::number(qRound(tick));
  }

 private:
  std::function<QString(int)> label_;
};

class OwnTicker : public QCPAxisTicker {
 public:
  OwnTicker(const QCPAxis* axis, std::function<QMap<double, QString>(double)> ticks_for)
      : axis_(axis), ticks_for_(std::move(ticks_for)) {}

  void generate(const QCPRange& range, const QLocale& /*locale*/, QChar /*format*/,
                int /*precision*/, QVector<double>& ticks, QVector<double>* /*sub_ticks*/,
                QVector<QString>* labels) override {
    // The axes have not been laid out yet, but the plot has its size.
    const int pixels = std::max(axis_->parentPlot()->viewport().width(), 1);
    const double label = 2.7 * QFontMetrics(axis_->tickLabelFont()).height();
    const QMap<double, QString> all = ticks_for_(range.size() * label / pixels);
    ticks.clear();
    if (labels != nullptr) labels->clear();
    for (auto tick = all.lowerBound(range.lower); tick != all.upperBound(range.upper); ++tick) {
      ticks << tick.key();
      if (labels != nullptr) *labels << tick.value();
    }
  }

 private:
  const QCPAxis* axis_;
  std::function<QMap<double, QString>(double)> ticks_for_;
};

}  // namespace

void use_linear_ticks(QCPAxis* axis) {
  axis->setScaleType(QCPAxis::stLinear);
  axis->setTicker(QSharedPointer<Ticker>::create(axis));
}

void use_log_ticks(QCPAxis* axis) {
  axis->setScaleType(QCPAxis::stLogarithmic);
  axis->setTicker(QSharedPointer<LogTicker>::create(axis));
}

void use_log2_ticks(QCPAxis* axis) {
  axis->setScaleType(QCPAxis::stLogarithmic);
  axis->setTicker(QSharedPointer<Log2Ticker>::create(axis));
}

void use_integer_ticks(QCPAxis* axis, std::function<QString(int)> label) {
  axis->setScaleType(QCPAxis::stLinear);
  axis->setTicker(QSharedPointer<IntegerTicker>::create(axis, std::move(label)));
}

void use_own_ticks(QCPAxis* axis, std::function<QMap<double, QString>(double)> ticks_for) {
  axis->setScaleType(QCPAxis::stLinear);
  axis->setTicker(QSharedPointer<OwnTicker>::create(axis, std::move(ticks_for)));
}

}  // namespace kvlens
