#pragma once

#include <QWidget>
#include <functional>
#include <memory>

namespace kvlens {

class Canvas;
struct Page;

/// What plots and maps share: a canvas, and a menu that copies it or asks to have it saved.
class Figure : public QWidget {
  Q_OBJECT

 public:
  enum class Format { png, pdf, csv, svg };

  /// What was measured or estimated, and on what. It goes with the figure wherever that is
  /// exported.
  void set_source(const QString& source) { source_ = source; }
  QString title() const;
  /// Takes the figure as it is now, and leaves it so. The result gives the file's bytes, on any
  /// thread.
  std::function<QByteArray()> encoder(Format format) const;

 signals:
  void saving_requested(kvlens::Figure::Format format);

 protected:
  Figure();
  Canvas& canvas() const { return *canvas_; }
  virtual std::string csv_with(const std::string& source) const = 0;
  /// A figure that is never shown, with the `standalone` form of this one's data.
  virtual std::unique_ptr<Figure> twin() const = 0;

 private:
  /// Draws the twin, zoomed like this figure, at the size chosen for this window's pictures.
  template <typename Picture>
  Picture drawn(Picture (*draw)(const Page&)) const;
  QString csv() const;

  Canvas* canvas_;
  QString source_;
};

}  // namespace kvlens
