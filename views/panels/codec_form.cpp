#include "views/panels/codec_form.h"

#include <QFormLayout>
#include <QMenu>
#include <QWidgetAction>

#include "core/measure/errors/rotation_effect.h"
#include "core/runtime/codec/codec_table.h"
#include "views/panels/codec_titles.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kUsualBits = 4;

/// A new code starts from its own default scale, and from a sensible width.
Codec with_code(Codec codec, Code code) {
  if (code == codec.code) return codec;
  if (!codec.is_lossy()) codec.bits = kUsualBits;
  codec.code = code;
  codec.scale = scales_of(code).front();
  return codec;
}

}  // namespace

CodecForm::CodecForm(Side side) {
  setObjectName(text(name_of(side)) + "_codec");
  const int seed_width = fontMetrics().horizontalAdvance("00000000");
  for (const NamedCodec& row : codec_table()) named_->addItem(text(row.name));
  named_->setToolTip("Loads a named codec. Type a name to find it.");
  named_->setMaxVisibleItems(kLongList);
  for (QComboBox* box : {named_, scale_})
    box->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
  auto* stages = new QWidgetAction(this);
  stages->setDefaultWidget(options_);
  more_->setMenu(new QMenu(this));
  more_->menu()->addAction(stages);
  more_->setFixedWidth(seed_width);
  more_->setToolTip("More options: centring, group sizes, outliers and calibration");
  code_->addItems(code_titles());
  code_->setToolTip(codec_help("The levels that values are rounded to.", "code"));
  bits_->setSuffix(" bits");
  bits_->setToolTip(codec_help("Bits per value, not counting the scales.", "bits"));
  scale_->setToolTip(codec_help("How the quantization scale is computed.", "scale"));
  rotation_->addItems(rotation_titles());
  rotation_->setToolTip(codec_help(
      "Spreads outlier channels over the vector. Random signs also spread a shared mean.",
      "rotation"));
  seed_->setRange(0, kMaxSignSeed);
  seed_->setToolTip(codec_help("The seed of the random signs or matrix.", "sign_seed"));
  seed_->setFixedWidth(seed_width);
  for (QSpinBox* box : {bits_, seed_}) box->setKeyboardTracking(false);

  size_->setWordWrap(false);

  auto* form = new QFormLayout(this);
  form->setVerticalSpacing(3);
  QHBoxLayout* naming = row_of({named_, more_});
  naming->setStretch(0, 1);
  form->addRow("Codec", naming);
  form->addRow("Code", row_of({code_, bits_}));
  form->addRow("Scale", scale_);
  form->addRow("Rotation", row_of({rotation_, seed_}));
  form->addRow(size_);

  connect(code_, &QComboBox::activated, this, [this](int index) {
    edit([=](Codec& codec) { codec = with_code(codec, static_cast<Code>(index)); });
  });
  connect(bits_, &QSpinBox::valueChanged, this,
          [this](int bits) { edit([=](Codec& codec) { codec.bits = bits; }); });
  connect(scale_, &QComboBox::activated, this, [this](int index) {
    edit([=](Codec& codec) { codec.scale = scales_of(codec.code)[index]; });
  });
  connect(rotation_, &QComboBox::activated, this, [this](int index) {
    edit([=](Codec& codec) { codec = with_rotation(codec, static_cast<RotationChoice>(index)); });
  });
  connect(seed_, &QSpinBox::valueChanged, this, [this](int seed) {
    edit([=](Codec& codec) { codec.transforms.get<Rotate>().seed = seed; });
  });
  connect(named_, &QComboBox::activated, this,
          [this](int index) { emit edited(codec_table()[index].codec); });
  connect(options_, &OptionForm::edited, this, &CodecForm::edited);
}

void CodecForm::edit(const std::function<void(Codec&)>& change) {
  Codec codec = codec_;
  change(codec);
  emit edited(nearest_valid(codec));
}

void CodecForm::present(const Codec& codec, int dim, bool mixed) {
  codec_ = codec;
  const QSignalBlocker quiet_bits(bits_);
  const QSignalBlocker quiet_seed(seed_);
  const QString label = text(label_of(codec));
  named_->setPlaceholderText(label);
  named_->setCurrentIndex(named_->findText(label));
  options_->present(codec);
  const QString unquantized = "Nothing is quantized here. Choose a codec or a code first.";
  enable_if(more_, codec.is_lossy(), unquantized);
  code_->setCurrentIndex(static_cast<int>(codec.code));
  const auto [least, most] = widths_of(codec.code, codec.scale);
  bits_->setRange(least, most);
  bits_->setValue(codec.bits);
  enable_if(bits_, least < most,
            codec.is_lossy() ? QString("This code and scale always take %1 bits.").arg(least)
                             : unquantized);

  const std::span<const ScaleRule> scales = scales_of(codec.code);
  QStringList titles;
  for (const ScaleRule scale : scales) titles << title_of(scale);
  set_items(scale_, titles,
            static_cast<int>(std::ranges::find(scales, codec.scale) - scales.begin()));
  enable_if(scale_, scales.size() > 1,
            codec.is_lossy() ? "This code has only one kind of scale." : unquantized);
  rotation_->setCurrentIndex(static_cast<int>(rotation_choice_of(codec)));
  enable_if(rotation_, codec.is_lossy(), unquantized);
  const Rotate& rotate = codec.transforms.get<Rotate>();
  seed_->setValue(static_cast<int>(rotate.seed.value_or(0)));
  enable_if(seed_, rotate.seed || rotate.kind == Rotation::dense,
            "Only a rotation with random signs or a dense random matrix has a seed.");

  const double bytes = block_size(codec, dim).bytes_per_token();
  size_->setText(QString("%1 bits per value, %2 bytes per vector")
                     .arg(8 * bytes / dim, 0, 'f', 2)
                     .arg(bytes, 0, 'g', 4) +
                 (mixed ? "\nThese layers differ. An edit sets them all." : ""));
}

}  // namespace kvlens
