#include "views/plots/page.h"

#include <QBuffer>
#include <QPdfWriter>
#include <QRegularExpression>
#include <QSvgGenerator>
#include <QTextDocument>

#include "views/plots/canvas.h"

namespace kvlens {
namespace {

/// Rich text across a page.
class PageText {
 public:
  PageText(const Page& page, const QString& html) : page_(page) {
    words_.setDefaultFont(page.canvas.font());
    words_.setHtml(QString("<div style='color:%1'>%2</div>")
                       .arg(page.canvas.palette().text().color().name(), html));
    words_.setTextWidth(page.size.layout.width() - 2 * kPageMargin);
  }

  int height() const { return qCeil(words_.size().height()); }
  /// On its own background, which hides whatever of the plot an SVG has not clipped.
  void paint(QCPPainter& painter, int top) {
    painter.fillRect(0, top, page_.size.layout.width(), height(), page_.canvas.palette().base());
    painter.save();
    painter.translate(kPageMargin, top);
    words_.drawContents(&painter);
    painter.restore();
  }

 private:
  const Page& page_;
  QTextDocument words_;
};

void paint_page(QCPPainter& painter, const Page& page) {
  Canvas& canvas = page.canvas;
  const QSize size = page.size.layout;
  PageText head(page, "<b>" + canvas.title().toHtmlEscaped() + "</b><br>" + canvas.legend_html());
  PageText foot(page, "<small>" + page.source.toHtmlEscaped() + "</small>");
  const int height =
      std::max(size.height() - head.height() - foot.height(), canvas.minimumHeight());
  painter.setMode(QCPPainter::pmNoCaching);
  painter.setMode(QCPPainter::pmNonCosmetic);
  painter.fillRect(QRect({}, size), canvas.palette().base());
  painter.save();
  painter.translate(kPageMargin, head.height());
  canvas.paint_at_size(painter, {size.width() - 2 * kPageMargin, height});
  painter.restore();
  head.paint(painter, 0);
  foot.paint(painter, head.height() + height);
}

void paint_vectors(QPaintDevice& device, const Page& page) {
  QCPPainter painter(&device);
  painter.setMode(QCPPainter::pmVectorized);
  paint_page(painter, page);
}

}  // namespace

QImage page_image(const Page& page) {
  QImage picture(page.size.pixels(), QImage::Format_RGB32);
  QCPPainter painter(&picture);
  painter.scale(page.size.scale, page.size.scale);
  paint_page(painter, page);
  painter.end();
  return picture;
}

QByteArray page_pdf(const Page& page) {
  const int dpi = page.canvas.logicalDpiX();
  QBuffer file;
  file.open(QIODevice::WriteOnly);
  QPdfWriter writer(&file);
  writer.setTitle(page.canvas.title());
  writer.setResolution(dpi);
  writer.setPageSize(
      QPageSize(QSizeF(page.size.layout) / dpi, QPageSize::Inch, {}, QPageSize::ExactMatch));
  writer.setPageMargins({});
  paint_vectors(writer, page);
  return file.data();
}

QByteArray page_svg(const Page& page) {
  // Only some versions of Qt escape the title.
  static const QRegularExpression markup(R"([<>&"\x00-\x1f])");
  QBuffer file;
  QSvgGenerator writer;
  writer.setOutputDevice(&file);
  writer.setTitle(page.canvas.title().replace(markup, " "));
  writer.setDescription("Made with KV Lens");
  writer.setResolution(page.canvas.logicalDpiX());
  writer.setSize(page.size.layout);
  writer.setViewBox(QRect({}, page.size.layout));
  paint_vectors(writer, page);
  return file.data();
}

}  // namespace kvlens
