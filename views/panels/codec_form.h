#pragma once

#include <QComboBox>
#include <QGroupBox>
#include <QSpinBox>

#include "core/base/model_shape.h"
#include "core/runtime/codec/codec.h"
#include "views/panels/option_form.h"
#include "views/widgets.h"

namespace kvlens {

/// The stages of one side's codec. It offers only choices that fit together.
class CodecForm : public QGroupBox {
  Q_OBJECT

 public:
  explicit CodecForm(Side side);

  /// `mixed` says that some of the layers being edited have another codec.
  void present(const Codec& codec, int dim, bool mixed);

 signals:
  void edited(const kvlens::Codec& codec);

 private:
  void edit(const std::function<void(Codec&)>& change);

  Codec codec_;
  QComboBox* named_ = named("named_codec", new QComboBox);
  QPushButton* more_ = named("more_stages", new QPushButton("More"));
  OptionForm* options_ = new OptionForm;
  QComboBox* code_ = named("code", new QComboBox);
  QSpinBox* bits_ = named("bits", new QSpinBox);
  QComboBox* scale_ = named("scale", new QComboBox);
  QComboBox* rotation_ = named("rotation", new QComboBox);
  QSpinBox* seed_ = named("sign_seed", new QSpinBox);
  QLabel* size_ = named("codec_size", plain_label());
};

}  // namespace kvlens
