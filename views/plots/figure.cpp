#include "views/plots/figure.h"

#include <QBuffer>
#include <QClipboard>
#include <QMenu>
#include <QPdfWriter>

#include "views/plots/canvas.h"
#include "views/widgets.h"

namespace kvlens {
namespace {

constexpr QSize kSmallestPage(640, 400);
constexpr int kImageScale = 2;
constexpr int kFewestLines = 13;  // with less room, the page rather scrolls

}  // namespace

Figure::Figure() : canvas_(new Canvas(this)) {
  setMinimumHeight(kFewestLines * fontMetrics().height());
  auto* menu = new QMenu(this);
  named("copy_image", menu->addAction("&Copy the image", this,
                                      [this] { QGuiApplication::clipboard()->setImage(image()); }));
  named("copy_data", menu->addAction("Copy the &data", this,
                                     [this] { QGuiApplication::clipboard()->setText(csv()); }));
  menu->addSeparator();
  for (const auto& [name, title, format] : {std::tuple{"save_png", "Save as &PNG…", Format::png},
                                            {"save_pdf", "Save as PD&F…", Format::pdf},
                                            {"save_csv", "Save as C&SV…", Format::csv}}) {
    named(name,
          menu->addAction(title, this, [this, format = format] { emit saving_requested(format); }));
  }
  menu->addSeparator();
  menu->addAction("&Reset the zoom (zoom with Ctrl + wheel)", this,
                  [this] { canvas_->reset_zoom(); });
  canvas_->set_menu(menu);
}

QString Figure::title() const { return canvas_->title(); }

QSize Figure::page_size() const { return size().expandedTo(kSmallestPage); }

QImage Figure::image() {
  QImage picture(kImageScale * page_size(), QImage::Format_RGB32);
  QCPPainter painter(&picture);
  painter.setMode(QCPPainter::pmNonCosmetic);
  painter.scale(kImageScale, kImageScale);
  canvas_->paint_page(painter, page_size(), source_);
  painter.end();
  return picture;
}

QByteArray Figure::pdf() {
  QBuffer file;
  file.open(QIODevice::WriteOnly);
  QPdfWriter writer(&file);
  writer.setTitle(title());
  writer.setResolution(logicalDpiX());
  writer.setPageSize(
      QPageSize(QSizeF(page_size()) / logicalDpiX(), QPageSize::Inch, {}, QPageSize::ExactMatch));
  writer.setPageMargins({});
  QCPPainter painter(&writer);
  painter.setModes(QCPPainter::pmVectorized | QCPPainter::pmNonCosmetic);
  canvas_->paint_page(painter, page_size(), source_);
  painter.end();
  return file.data();
}

QString Figure::csv() const {
  return QString::fromStdString(csv_with((title() + ". " + source_).toStdString()));
}

std::function<QByteArray()> Figure::encoder(Format format) {
  if (format == Format::pdf) return [bytes = pdf()] { return bytes; };
  if (format == Format::csv) return [bytes = csv().toUtf8()] { return bytes; };
  return [picture = image()] {
    QBuffer file;
    picture.save(&file, "PNG");
    return file.data();
  };
}

}  // namespace kvlens
