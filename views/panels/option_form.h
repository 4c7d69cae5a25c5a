#pragma once

#include <QWidget>
#include <vector>

#include "core/runtime/codec/codec.h"

namespace kvlens {

/// A field for each of `codec_options` but the primary ones. Those that do not apply are disabled.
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
