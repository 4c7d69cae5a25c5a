#include "views/plots/figure.h"

#include <QBuffer>
#include <QClipboard>
#include <QMenu>

#include "views/plots/canvas.h"
#include "views/plots/page.h"
#include "views/plots/picture_size.h"
#include "views/widgets.h"

namespace kvlens {
namespace {

constexpr int kFewestLines = 13;  // with less room, the page rather scrolls

}  // namespace

template <typename Picture>
Picture Figure::drawn(Picture (*draw)(const Page&)) const {
  const std::unique_ptr<Figure> alone = twin();
  alone->canvas_->zoom_like(*canvas_);
  return draw({*alone->canvas_, picture_size_for(*this), source_});
}

Figure::Figure() : canvas_(new Canvas(this)) {
  setMinimumHeight(kFewestLines * fontMetrics().height());
  auto* menu = new QMenu(this);
  named("copy_image", menu->addAction("&Copy the image", this, [this] {
    QGuiApplication::clipboard()->setImage(drawn(page_image));
  }));
  named("copy_data", menu->addAction("Copy the &data", this,
                                     [this] { QGuiApplication::clipboard()->setText(csv()); }));
  menu->addSeparator();
  for (const auto& [name, title, format] : {std::tuple{"save_png", "Save as &PNG…", Format::png},
                                            {"save_pdf", "Save as PD&F…", Format::pdf},
                                            {"save_svg", "Save as S&VG…", Format::svg},
                                            {"save_csv", "Save as C&SV…", Format::csv}}) {
    named(name,
          menu->addAction(title, this, [this, format = format] { emit saving_requested(format); }));
  }
  menu->addSeparator();
  named("picture_size",
        menu->addAction("Picture si&ze…", this, [this] { ask_for_picture_size(*this); }));
  menu->addAction("&Reset the zoom (zoom with Ctrl + wheel)", this,
                  [this] { canvas_->reset_zoom(); });
  canvas_->set_menu(menu);
}

QString Figure::title() const { return canvas_->title(); }

QString Figure::csv() const {
  return QString::fromStdString(csv_with((title() + ". " + source_).toStdString()));
}

std::function<QByteArray()> Figure::encoder(Format format) const {
  if (format == Format::pdf) return [bytes = drawn(page_pdf)] { return bytes; };
  if (format == Format::svg) return [bytes = drawn(page_svg)] { return bytes; };
  if (format == Format::csv) return [bytes = csv().toUtf8()] { return bytes; };
  return [picture = drawn(page_image)] {
    QBuffer file;
    picture.save(&file, "PNG");
    return file.data();
  };
}

}  // namespace kvlens
