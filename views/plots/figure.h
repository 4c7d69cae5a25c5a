#pragma once

#include <QWidget>
#include <functional>

namespace kvlens {

class Canvas;

/// What plots and maps share: a canvas, and a menu that copies it or asks to have it saved.
class Figure : public QWidget {
  Q_OBJECT

 public:
  enum class Format { png, pdf, csv };

  /// What was measured or estimated, and on what. It goes with the figure wherever that is
  /// exported.
  void set_source(const QString& source) { source_ = source; }
  QString title() const;
  /// Takes the figure as it is now. The result gives the file's bytes, on any thread.
  std::function<QByteArray()> encoder(Format format);

 signals:
  void saving_requested(kvlens::Figure::Format format);

 protected:
  Figure();
  Canvas& canvas() const { return *canvas_; }
  virtual std::string csv_with(const std::string& source) const = 0;

 private:
  QSize page_size() const;
  QImage image();
  QByteArray pdf();
  QString csv() const;

  Canvas* canvas_;
  QString source_;
};

}  // namespace kvlens
