// The window on a small screen, and the layout and preferences that it remembers.

#include <QDockWidget>
#include <QScrollBar>

#include "app/window/preferences.h"
#include "tests/window/driver.h"

namespace kvlens::test {

class LayoutTest : public QObject {
  Q_OBJECT

 private slots:
  void every_tab_fits_a_small_screen() {
    constexpr QSize kRoom(1280, 700);
    Driver driver(kRoom);
    driver.run_with_file("open", KVLENS_SOURCE_DIR "/tests/formats/study-1.kvstudy");
    driver.window.welcome().show();
    const auto* last = driver.find<QPushButton>("deployment_details");
    QCOMPARE(last->visibleRegion(), QRegion(last->rect()));
    QVERIFY(driver.find<QComboBox>("engine")->width() >=
            driver.find<QComboBox>("engine")->sizeHint().width());
    for (const TabType& type : tab_types()) {
      const QString tab = type.name;
      driver.show_tab(tab);
      QCOMPARE(driver.window.size(), kRoom);
      for (const QScrollArea* page : driver.window.findChildren<QScrollArea*>())
        QVERIFY2(!page->isVisible() || page->horizontalScrollBar()->maximum() == 0,
                 qPrintable(tab));
    }
  }

  void headings_take_two_lines_rather_than_scroll() {
    Driver driver({1280, 700});
    driver.show_tab("serving");
    const auto* table = driver.find<FigureTable>("capacities");
    QCOMPARE(table->horizontalScrollBar()->maximum(), 0);
    QVERIFY(table->horizontalHeaderItem(1)->text().contains('\n'));
    driver.window.resize(1900, 700);
    QTRY_VERIFY(!table->horizontalHeaderItem(1)->text().contains('\n'));
  }

  void the_theme_the_docks_and_recent_files_are_remembered() {
    const QTemporaryDir folder;
    const QString file = folder.filePath("a&b.yaml");
    write_file(file.toStdString(), "kvlens: 1\nkey: q8_0");
    {
      Driver driver;
      QVERIFY((new Preferences(driver.window))->wants_welcome());
      driver.find<QAction>("dark")->trigger();
      driver.find<QPushButton>("dismiss_welcome")->click();
      driver.find<QDockWidget>("Codecs")->close();
      driver.drop(file);
      driver.window.removeToolBar(driver.find<QToolBar>("deployment"));  // as 0.1.0 saves it
      QVERIFY(driver.window.close());
    }
    Driver driver;
    QVERIFY(!(new Preferences(driver.window))->wants_welcome());
    QVERIFY(driver.settle());
    QCOMPARE(driver.find<QToolBar>("deployment")->width(), driver.window.width());
    const QImage plot = driver.find<Plot>("channel_errors")->grab().toImage();
    QVERIFY(plot.pixelColor(1, plot.height() - 2).lightness() < 64);
    QVERIFY(!driver.find<QDockWidget>("Codecs")->isVisible());
    driver.find<QAction>("reset_layout")->trigger();
    QVERIFY(driver.find<QDockWidget>("Codecs")->isVisible());
    QAction* recent = driver.window.recent_menu().actions().first();
    QVERIFY(recent->text().endsWith("a&&b.yaml"));
    recent->trigger();
    QTRY_COMPARE(driver.session.document().preset().name, "a&b");
  }
};

}  // namespace kvlens::test

QTEST_MAIN(kvlens::test::LayoutTest)
#include "layout_test.moc"
