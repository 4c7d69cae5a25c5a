#pragma once

#include <QWidget>
#include <vector>

#include "core/runtime/codec/codec.h"

namespace kvlens {

/// A field for each of `codec_options`. Those that do not go with the codec are disabled.
class OptionForm : public QWidget {
  Q_OBJECT

 public:
  OptionForm();
  void present(const Codec& codec);

 signals:
  void edited(const kvlens::Codec& codec);

 private:
  Codec codec_;
  std::vector<QWidget*> fields_;
};

}  // namespace kvlens
