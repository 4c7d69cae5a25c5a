// Exporting plots and tables, and drawing them in either theme.

#include <QApplication>
#include <QCheckBox>
#include <QClipboard>
#include <QDialog>
#include <QHeaderView>
#include <QRegularExpression>
#include <QSpinBox>
#include <QXmlStreamReader>

#include "core/base/files.h"
#include "core/workbench/charts/tuning_charts.h"
#include "tests/window/driver.h"
#include "views/theme.h"

namespace kvlens::test {

class PlotsTest : public QObject {
  Q_OBJECT

 private slots:
  void every_tab_exports_its_plots_and_explains_its_columns() {
    const QTemporaryDir model;
    QVERIFY(Driver::save_tiny_model(model));
    Driver driver;
    driver.load_model(model.path(), QString("ab ").repeated(256));
    driver.add_preset("fp8_head");
    // Every plot needs data, and KV Lens's own kernels have times for any model.
    Driver::choose(driver.find<QComboBox>("engine"), "no engine: the codecs alone");
    QTabWidget& tabs = driver.window.tabs();
    for (int tab = tabs.count() - 1; tab >= 0; --tab) {
      if (tabs.tabText(tab) == "Advice") Driver::choose(driver.find<QComboBox>("engine"), "vLLM");
      driver.show_tab(tabs.tabText(tab).toLower());
      QWidget* shown = tabs.currentWidget();
      auto* pages = shown->inherits("QTabWidget") ? qobject_cast<QTabWidget*>(shown)
                                                  : shown->findChild<QTabWidget*>();
      for (int page = 0; page < (pages != nullptr ? pages->count() : 1); ++page) {
        if (pages != nullptr) pages->setCurrentIndex(page);
        QVERIFY(measure_visible_page(driver));
        check_visible_plots(*shown);
        check_visible_tables(*shown);
      }
    }
    for (const Figure* figure : driver.window.findChildren<Figure*>())
      QVERIFY2(exported_.contains(figure->objectName()), qPrintable(figure->objectName()));
  }

  void a_map_is_saved_and_copied_as_it_is_shown() {
    Driver driver;
    auto* map = driver.find<HeatMap>("error_map");
    const QSize size = map->size().expandedTo({640, 400});
    driver.find<QAction>("copy_image", "error_map")->trigger();
    driver.answer_with_file(driver.folder.filePath("map"));
    driver.find<QAction>("save_png", "error_map")->trigger();
    QVERIFY(driver.settle());
    QCOMPARE(QImage(driver.folder.filePath("map.png")).size(), 2 * size);
    QCOMPARE(QApplication::clipboard()->image(), QImage(driver.folder.filePath("map.png")));
    driver.find<QAction>("copy_data", "error_map")->trigger();
    const QStringList cells =
        QApplication::clipboard()->text().split("\r\n").at(1 + 5 * 9 + 3).split(',');
    QCOMPARE(cells.first(2), QStringList({"5", "3"}));
    QVERIFY(cells[2].toDouble() == map->map().at(5, 3));
  }

  void a_picture_has_the_chosen_size_and_leaves_the_screen_alone() {
    Driver driver;
    auto* plot = driver.find<Plot>("token_errors");
    const QByteArray whole = plot->encoder(Figure::Format::png)();
    zoom_in(*plot);
    const QImage shown = plot->grab().toImage();
    const QPoint place = plot->place_of(0, 100);
    QVERIFY(plot->encoder(Figure::Format::png)() != whole);

    choose_size(driver, {900, 350}, 3);
    QCOMPARE(picture_of(*plot).size(), QSize(2700, 1050));
    QCOMPARE(picture_of(*driver.find<HeatMap>("error_map")).size(), QSize(2700, 1050));
    QVERIFY(plot->encoder(Figure::Format::svg)().contains(R"(viewBox="0 0 900 350")"));
    QVERIFY(plot->encoder(Figure::Format::pdf)().startsWith("%PDF"));
    QCOMPARE(plot->place_of(0, 100), place);
    QCOMPARE(plot->grab().toImage(), shown);

    driver.on_next_dialog([](QWidget* dialog) {
      dialog->findChild<QCheckBox*>("picture_follows")->setChecked(true);
      qobject_cast<QDialog*>(dialog)->accept();
    });
    driver.find<QAction>("picture_size", "error_map")->trigger();
    QCOMPARE(picture_of(*plot).size(), 3 * plot->size().expandedTo({640, 400}));
  }

  void a_picture_has_its_colour_bar_and_no_selection() {
    Driver driver;
    driver.add_preset("q4_0");
    driver.show_tab("compare");
    HeatMap* map = driver.find<HeatMap>("preset_map");
    const Plot* lines = driver.find<Plot>("layer_errors");
    QVERIFY(!map->map().shows_scale);
    const QImage cells = picture_of(*map);
    const QImage curves = picture_of(*lines);
    Driver::click(map, 11, 5);
    QVERIFY(driver.settle());
    QCOMPARE(map->map().selected, (MapCell{11, 5}));
    QCOMPARE(picture_of(*map), cells);
    QCOMPARE(picture_of(*lines), curves);

    // With no cell at the top of the scale, only the bar has that colour.
    HeatMap dark;
    dark.set_map({.title = "Dark",
                  .rows = 1,
                  .values = {0, 0},
                  .scale = {ColourScale::Kind::linear, 0, 1},
                  .shows_scale = false});
    QVERIFY(pixels_where(picture_of(dark),
                         [](QColor colour) { return colour.green() > colour.blue() + 150; }) > 0);
  }

  void an_svg_is_well_formed_and_replaces_only_an_svg() {
    HeatMap map;
    map.set_map({.title = "<a> & b", .rows = 1, .values = {1}});
    QVERIFY(svg_words(map).contains("<a> & b"));

    Driver driver;
    const auto save_as = [&](const QString& file) {
      driver.answer_with_file(file);
      driver.find<QAction>("save_svg", "error_map")->trigger();
      return driver.settle() ? read_text(file.toStdString()) : "";
    };
    QVERIFY(save_as(driver.saved("old.svg", "<svg/>")).find("Layer") != std::string::npos);
    QCOMPARE(save_as(driver.saved("notes.svg", "My notes")), "My notes");
  }

  void unserved_presets_are_marked_until_the_engine_serves_them() {
    Driver driver;
    driver.add_preset("q4_0");
    for (const auto& [engine, unserved] : {std::pair{"vLLM", true}, {"llama.cpp", false}}) {
      Driver::choose(driver.find<QComboBox>("engine"), engine);
      for (const auto& [tab, name] : {std::pair{"compare", "layer_errors"},
                                      {"compare", "rate_errors"},
                                      {"compare", "attention_weights"},
                                      {"serving", "estimated_memory"}}) {
        driver.show_tab(tab);
        const Plot* plot = driver.find<Plot>(name);
        const std::vector<Series>& all = plot->chart().series;
        const auto own =
            std::ranges::find_if(all, [](const Series& one) { return one.name.starts_with("B"); });
        QVERIFY2(own != all.end() && own->unserved == unserved, name);
        if (unserved) QVERIFY2(svg_words(*plot).contains("the engine cannot serve"), name);
      }
      driver.run_with_file("report", driver.folder.filePath(engine) + ".html");
      const QString page = text(read_text(driver.folder.filePath(engine).toStdString() + ".html"));
      QCOMPARE(page.contains("·○·</span>&nbsp;B · q4_0"), unserved);
    }
  }

  void the_frontier_marks_the_built_in_presets_that_the_engine_lacks() {
    const QTemporaryDir model;
    QVERIFY(Driver::save_tiny_model(model));
    Driver driver;
    driver.load_model(model.path(), QString("ab ").repeated(256));
    Driver::choose(driver.find<QComboBox>("engine"), "vLLM");
    driver.show_tab("tune");
    driver.find<QDoubleSpinBox>("tune_limit")->setValue(11);
    QVERIFY(measure_visible_page(driver));
    const std::vector<Series>& all = driver.find<Plot>("frontier")->chart().series;
    const auto is_hollow = [&](const char* preset) {
      const std::vector<std::string>& names = all.at(kBuiltIn).point_labels;
      return all[kBuiltIn].unserved_points.at(std::ranges::find(names, preset) - names.begin());
    };
    QVERIFY(is_hollow("q4_0") && !is_hollow("fp8"));
    QVERIFY(!all[kChosen].is_unserved(0));
  }

  void an_unserved_series_looks_different_in_every_style() {
    using enum Series::Style;
    for (const Series::Style style : {line, dashes, area, bars, circles, squares, diamonds}) {
      const auto ink = [&](bool unserved) {
        Plot plot;
        plot.set_chart({.title = "",
                        .series = {{.name = "",
                                    .colour = Colour::preset(1),
                                    .style = style,
                                    .x = {0, 1, 2},
                                    .y = {1, 2, 1},
                                    .unserved = unserved}}});
        const QImage picture = picture_of(plot);
        return pixels_where(picture,
                            [](QColor colour) { return colour.red() > colour.blue() + 30; });
      };
      QVERIFY2(ink(true) > 0 && ink(true) != ink(false),
               qPrintable(QString::number(static_cast<int>(style))));
    }
  }

  void coincident_points_all_show_their_labels() {
    Plot plot;
    plot.set_chart({.title = "",
                    .series = {{.name = "",
                                .colour = {},
                                .style = Series::Style::squares,
                                .x = {1, 1, 1, 1},
                                .y = {1, 1, 1, 1},
                                .point_labels = {"first", "second", "third", "fourth"}}}});
    const QString words = svg_words(plot);
    for (const std::string& label : plot.chart().series[0].point_labels)
      QVERIFY2(words.contains(text(label)), label.c_str());
  }

  void a_table_is_copied_unrounded_in_the_order_shown() {
    Driver driver;
    driver.add_preset("q4_0");
    driver.show_tab("compare");
    auto* table = driver.find<FigureTable>("comparison");
    table->sortByColumn(2, Qt::AscendingOrder);
    driver.find<QAction>("copy_table", "comparison")->trigger();
    const QStringList lines = QApplication::clipboard()->text().split("\r\n");
    QVERIFY(lines.at(0).startsWith("Preset,Bits per value,KV cache (bytes),Key error,"));
    // At the model's context: 8,192 tokens × 11,520 values × 4.5 bits
    QVERIFY(lines.at(1).startsWith("B · q4_0,4.5,53084160,"));
    QVERIFY(lines.at(1).split(',').at(3).toDouble() == table->table().rows[1][3].value);
  }

  void a_plot_takes_a_new_theme_with_no_new_chart() {
    theme::apply(theme::Scheme::light);
    Plot plot;
    plot.resize(400, 300);
    plot.set_chart({.title = "A bar",
                    .x = {"x", Axis::Scale::integer},
                    .series = {{"", Colour::text(), Series::Style::bars, {0}, {1}}}});
    const auto bar_lightness = [&] {
      return plot.grab().toImage().pixelColor(220, 150).lightness();
    };
    plot.show();
    QTest::qWait(20);  // for the queued replot
    QVERIFY(bar_lightness() < 128);
    theme::apply(theme::Scheme::dark);
    QTRY_VERIFY(bar_lightness() > 128);
    plot.hide();
    theme::apply(theme::Scheme::light);
    QTest::qWait(20);
    plot.show();
    QTest::qWait(20);
    QVERIFY(bar_lightness() < 128);
  }

 private:
  static QImage picture_of(const Figure& figure) {
    return QImage::fromData(figure.encoder(Figure::Format::png)());
  }

  /// All the text that its SVG shows; empty if that is not well-formed.
  static QString svg_words(const Figure& figure) {
    QXmlStreamReader svg(figure.encoder(Figure::Format::svg)());
    QString words;
    while (!svg.atEnd()) {
      if (svg.readNext() == QXmlStreamReader::StartElement && svg.name() == u"text")
        words += svg.readElementText() + " ";
    }
    return svg.hasError() ? "" : words.simplified();
  }

  static int pixels_where(const QImage& picture, bool (*test)(QColor)) {
    int count = 0;
    for (int y = 0; y < picture.height(); ++y) {
      for (int x = 0; x < picture.width(); ++x) count += test(picture.pixelColor(x, y)) ? 1 : 0;
    }
    return count;
  }

  static void zoom_in(Plot& plot) {
    QWidget* canvas = plot.childAt(plot.rect().center());
    const QPointF at = canvas->rect().center();
    QWheelEvent turn(at, at, {}, {0, 600}, Qt::NoButton, Qt::ControlModifier, Qt::NoScrollPhase,
                     false);
    QApplication::sendEvent(canvas, &turn);
    QTest::qWait(20);  // for the queued replot
  }

  static void choose_size(Driver& driver, QSize size, int scale) {
    driver.on_next_dialog([=](QWidget* dialog) {
      dialog->findChild<QCheckBox*>("picture_follows")->setChecked(false);
      dialog->findChild<QSpinBox*>("picture_width")->setValue(size.width());
      dialog->findChild<QSpinBox*>("picture_height")->setValue(size.height());
      dialog->findChild<QSpinBox*>("picture_scale")->setValue(scale);
      qobject_cast<QDialog*>(dialog)->accept();
    });
    driver.find<QAction>("picture_size", "error_map")->trigger();
  }

  /// The long jobs run only when they are asked to.
  [[nodiscard]] static bool measure_visible_page(Driver& driver) {
    if (!driver.settle()) return false;
    for (const char* name : {"run_needle", "start_tuning", "run_replies", "get_advice"}) {
      if (auto* button = driver.find<QPushButton>(name); button->isVisible()) button->click();
    }
    return driver.settle();
  }

  void check_visible_plots(const QWidget& tab) {
    QList<Figure*> figures = tab.findChildren<Figure*>();
    figures.removeIf([](const Figure* figure) { return !figure->isVisible(); });

    for (Figure* figure : figures) {
      const QByteArray name = figure->objectName().toUtf8();
      const QByteArray first_row = figure->encoder(Figure::Format::csv)().split('\n').value(1);
      QVERIFY2(first_row.toLower().contains(name.startsWith("estimated") ? "estimated for"
                                                                         : "measured on"),
               name);
      QVERIFY2(figure->encoder(Figure::Format::pdf)().startsWith("%PDF"), name);
      QVERIFY2(!picture_of(*figure).isNull(), name);
      check_names(*figure);
      exported_ << figure->objectName();
    }
  }

  /// The source at the foot names the presets too, so that is left out.
  static void check_names(const Figure& figure) {
    const QString name = figure.objectName();
    const QString words =
        svg_words(figure).section(QRegularExpression("A · \\S+, B · fp8_head on "), 0, 0);
    QVERIFY2(!words.isEmpty() && !words.contains("click a"), qPrintable(name));
    if (name.endsWith("_sensitivity") || name == "advice_chart" || figure.title() == "Unquantized")
      return;  // of no preset
    QVERIFY2(words.contains("A · ") || words.contains("B · fp8_head"),
             qPrintable(name + ": " + words));
  }

  static void check_visible_tables(const QWidget& tab) {
    for (const FigureTable* table : tab.findChildren<FigureTable*>()) {
      if (!table->isVisible()) continue;
      QVERIFY2(table->rowCount() > 0, qPrintable(table->objectName()));
      for (int column = 1; column < table->columnCount(); ++column)
        QVERIFY2(!table->horizontalHeaderItem(column)->toolTip().isEmpty(),
                 qPrintable(table->objectName()));
    }
  }

  QSet<QString> exported_;
};

}  // namespace kvlens::test

QTEST_MAIN(kvlens::test::PlotsTest)
#include "plots_test.moc"
