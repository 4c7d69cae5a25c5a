#include "views/plots/picture_size.h"

#include <QCheckBox>
#include <QDialog>
#include <QDialogButtonBox>
#include <QFormLayout>
#include <QSpinBox>

#include "views/widgets.h"

namespace kvlens {
namespace {

constexpr QSize kSmallestUnchosen(640, 400);
constexpr QSize kSmallestChosen(400, 300);
constexpr int kLongestSide = 3000;
constexpr int kLargestScale = 4;

// Properties of the window. It has no size while pictures follow the screen.
constexpr const char* kSizeProperty = "picture_size";
constexpr const char* kScaleProperty = "picture_scale";

QSpinBox* size_box(const char* name, int least, int most, int value, const char* suffix) {
  auto* box = named(name, new QSpinBox);
  box->setRange(least, most);
  box->setValue(value);
  box->setSuffix(suffix);
  return box;
}

class PictureSizeDialog : public QDialog {
 public:
  explicit PictureSizeDialog(QWidget& figure) : QDialog(figure.window()) {
    const PictureSize now = picture_size_for(figure);
    own_ = figure.size().expandedTo(kSmallestUnchosen);
    width_ =
        size_box("picture_width", kSmallestChosen.width(), kLongestSide, now.layout.width(), " px");
    height_ = size_box("picture_height", kSmallestChosen.height(), kLongestSide,
                       now.layout.height(), " px");
    scale_ = size_box("picture_scale", 1, kLargestScale, now.scale, "×");
    follows_->setChecked(!parent()->property(kSizeProperty).isValid());

    setWindowTitle("Picture size");
    auto* buttons = new QDialogButtonBox(QDialogButtonBox::Ok | QDialogButtonBox::Cancel);
    auto* form = new QFormLayout(this);
    form->addRow(follows_);
    form->addRow("&Width", width_);
    form->addRow("&Height", height_);
    form->addRow("PNG &resolution", scale_);
    form->addRow(result_);
    form->addRow(buttons);
    connect(buttons, &QDialogButtonBox::accepted, this, &QDialog::accept);
    connect(buttons, &QDialogButtonBox::rejected, this, &QDialog::reject);
    connect(follows_, &QCheckBox::toggled, this, &PictureSizeDialog::show_result);
    for (QSpinBox* box : {width_, height_, scale_})
      connect(box, &QSpinBox::valueChanged, this, &PictureSizeDialog::show_result);
    show_result();
  }

  void accept() override {
    parent()->setProperty(kSizeProperty, follows_->isChecked() ? QVariant() : chosen().layout);
    parent()->setProperty(kScaleProperty, chosen().scale);
    QDialog::accept();
  }

 private:
  PictureSize chosen() const {
    return {follows_->isChecked() ? own_ : QSize(width_->value(), height_->value()),
            scale_->value()};
  }
  void show_result() {
    for (QSpinBox* box : {width_, height_})
      enable_if(box, !follows_->isChecked(), "The picture has the plot's size on the screen.");
    result_->setText(QString("A PNG of this plot will have %1 × %2 pixels.")
                         .arg(chosen().pixels().width())
                         .arg(chosen().pixels().height()));
  }

  QSize own_;
  QCheckBox* follows_ =
      named("picture_follows", new QCheckBox("Use each plot's size on the &screen"));
  QSpinBox* width_;
  QSpinBox* height_;
  QSpinBox* scale_;
  QLabel* result_ = named("picture_pixels", new QLabel);
};

}  // namespace

PictureSize picture_size_for(const QWidget& figure) {
  const QVariant layout = figure.window()->property(kSizeProperty);
  const QVariant scale = figure.window()->property(kScaleProperty);
  PictureSize size{layout.isValid() ? layout.toSize()
                                    : figure.size().expandedTo(kSmallestUnchosen)};
  if (scale.isValid()) size.scale = scale.toInt();
  return size;
}

void ask_for_picture_size(QWidget& figure) { PictureSizeDialog(figure).exec(); }

}  // namespace kvlens
