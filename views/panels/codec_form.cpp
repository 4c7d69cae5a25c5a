#include "views/panels/codec_form.h"

#include <QFormLayout>

#include "core/analysis/rotation_effect.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kUsualBits = 4;

// In the order of each enumeration.
const QStringList kCodeTitles{"None", "Integer", "FP8 E4M3", "Lloyd-Max"};
const QStringList kScaleTitles{"None", "Vector norm", "Minimum and maximum", "Largest magnitude"};
const QStringList kRotationTitles{"None", "Hadamard", "Signs + Hadamard"};

/// A new code starts from its own default scale, and from a sensible width.
Codec with_code(Codec codec, Code code) {
  if (code == codec.code) return codec;
  if (!codec.is_lossy()) codec.bits = kUsualBits;
  codec.code = code;
  codec.scale = traits_of(code).scales.front();
  return codec;
}

}  // namespace

CodecForm::CodecForm(Side side) : QGroupBox(title_of(side)) {
  setObjectName(text(name_of(side)) + "_codec");
  code_->addItems(kCodeTitles);
  code_->setToolTip("The levels that values are rounded to");
  bits_->setSuffix(" bits");
  bits_->setToolTip("The width of each code");
  scale_->setToolTip("How each token's vector is brought into the range of the code");
  rotation_->addItems(kRotationTitles);
  rotation_->setToolTip("Spreads outlier channels; random signs also spread a common mean");
  seed_->setRange(0, kMaxSignSeed);
  seed_->setToolTip("The seed of the random signs");
  seed_->setFixedWidth(fontMetrics().horizontalAdvance("00000000"));
  norm_correction_->setToolTip("Decoding restores each vector's original length");
  for (QSpinBox* box : {bits_, seed_}) box->setKeyboardTracking(false);

  size_->setWordWrap(false);

  auto* form = new QFormLayout(this);
  form->setVerticalSpacing(3);
  form->addRow("Code", row_of({code_, bits_}));
  form->addRow("Scale", scale_);
  form->addRow("Rotation", row_of({rotation_, seed_}));
  form->addRow("", norm_correction_);
  form->addRow(size_);

  connect(code_, &QComboBox::activated, this, [this](int index) {
    edit([=](Codec& codec) { codec = with_code(codec, kCodes[index]); });
  });
  connect(bits_, &QSpinBox::valueChanged, this,
          [this](int bits) { edit([=](Codec& codec) { codec.bits = bits; }); });
  connect(scale_, &QComboBox::activated, this, [this](int index) {
    edit([=](Codec& codec) { codec.scale = traits_of(codec.code).scales[index]; });
  });
  connect(rotation_, &QComboBox::activated, this, [this](int index) {
    edit([=](Codec& codec) { codec = with_rotation(codec, kRotationChoices[index]); });
  });
  connect(seed_, &QSpinBox::valueChanged, this,
          [this](int seed) { edit([=](Codec& codec) { codec.sign_seed = seed; }); });
  connect(norm_correction_, &QCheckBox::clicked, this,
          [this](bool on) { edit([=](Codec& codec) { codec.norm_correction = on; }); });
}

void CodecForm::edit(const std::function<void(Codec&)>& change) {
  Codec codec = codec_;
  change(codec);
  emit edited(nearest_valid(codec));
}

void CodecForm::present(const Codec& codec, int dim, bool mixed) {
  codec_ = codec;
  const CodeTraits traits = traits_of(codec.code);
  const QSignalBlocker quiet_bits(bits_);
  const QSignalBlocker quiet_seed(seed_);
  code_->setCurrentIndex(static_cast<int>(codec.code));
  bits_->setRange(traits.min_bits, traits.max_bits);
  bits_->setValue(codec.bits);
  bits_->setEnabled(traits.min_bits < traits.max_bits);

  QStringList scales;
  for (const ScaleRule scale : traits.scales) scales << kScaleTitles[static_cast<int>(scale)];
  set_items(
      scale_, scales,
      static_cast<int>(std::ranges::find(traits.scales, codec.scale) - traits.scales.begin()));
  scale_->setEnabled(scales.size() > 1);
  rotation_->setCurrentIndex(static_cast<int>(rotation_choice_of(codec)));
  rotation_->setEnabled(codec.is_lossy());
  seed_->setValue(static_cast<int>(codec.sign_seed.value_or(0)));
  seed_->setEnabled(codec.sign_seed.has_value());
  norm_correction_->setChecked(codec.norm_correction);
  norm_correction_->setEnabled(codec.scale == ScaleRule::norm);

  const int bytes = vector_bytes(codec, dim);
  size_->setText(
      QString("%1 bits a value, %2 bytes a vector").arg(8.0 * bytes / dim, 0, 'f', 2).arg(bytes) +
      (mixed ? "\nThese layers differ; an edit sets them all." : ""));
}

}  // namespace kvlens
