// What makes the window pleasant: exported plots, themes, small screens, shortcuts and memory.

#include <QApplication>
#include <QClipboard>
#include <QDockWidget>
#include <QProcess>
#include <QScrollBar>
#include <clocale>

#include "app/window/preferences.h"
#include "core/base/files.h"
#include "core/plan/preset/preset_yaml.h"
#include "tests/window/driver.h"

namespace kvlens::test {

class FinishTest : public QObject {
  Q_OBJECT

 private slots:
  void every_plot_exports_and_copies() {
    Driver driver;
    driver.add_preset("fp8_head");
    for (const char* tab : {"error", "compare", "codebook", "rotation", "latency", "scales"}) {
      driver.show_tab(tab);
      for (Figure* figure : driver.window.findChildren<Figure*>()) {
        if (!figure->isVisible()) continue;
        const QList<QByteArray> lines = figure->encoder(Figure::Format::csv)().split('\n');
        QVERIFY2(lines.size() > 2 && lines[1].contains("Measured on"), qPrintable(figure->title()));
        QVERIFY(figure->encoder(Figure::Format::pdf)().startsWith("%PDF"));
      }
    }
    driver.show_tab("error");
    auto* map = driver.find<HeatMap>("error_map");
    const QSize size = map->size().expandedTo({640, 400});
    driver.find<QAction>("copy_image", "error_map")->trigger();
    save(driver, "save_png", "map");
    QCOMPARE(QImage(driver.folder.filePath("map.png")).size(), 2 * size);
    QCOMPARE(QApplication::clipboard()->image(), QImage(driver.folder.filePath("map.png")));
    driver.find<QAction>("copy_data", "error_map")->trigger();
    const QStringList cells =
        QApplication::clipboard()->text().split("\r\n").at(1 + 5 * 9 + 3).split(',');
    QCOMPARE(cells.first(2), QStringList({"5", "3"}));
    QVERIFY(cells[2].toDouble() == map->map().at(5, 3));
  }

  void a_name_stays_text_in_labels_tooltips_and_spreadsheets() {
    QCOMPARE(csv_text({{"Name", "N"}, {"=1+1", -2.0}, {"a,\"b\"\nc", qQNaN()}}, "@x"),
             "Name,N,Source\r\n'=1+1,-2,'@x\r\n\"a,\"\"b\"\" c\",,\r\n");
    Driver driver;
    const QString file = driver.folder.filePath("odd.yaml");
    write_file(file.toStdString(),
               "kvlens: 1\nname: <h1>%1\ndescription: <h1>\nkey: fp8\nignore: ['re:<h1>']");
    driver.drop(file);
    for (const char* tab : {"error", "compare", "latency"}) driver.show_tab(tab);
    QVERIFY(driver.find<HeatMap>("error_map")->title().endsWith("<h1>%1"));
    for (const QWidget* part : driver.window.findChildren<QWidget*>()) {
      const auto* label = qobject_cast<const QLabel*>(part);
      QVERIFY(label == nullptr || label->textFormat() == Qt::PlainText ||
              !label->text().contains("<h1>"));
      QVERIFY(!part->toolTip().contains("<h1>"));
    }
  }

  void a_comma_decimal_locale_changes_no_file() {
    const QTemporaryDir locales;
    if (QProcess::execute("localedef",
                          {"-i", "de_DE", "-f", "UTF-8", locales.filePath("de_DE.UTF-8")}) != 0)
      QSKIP("localedef cannot make de_DE; install the locales package");
    const QByteArrayList plain = saved_files();
    qputenv("LOCPATH", locales.path().toUtf8());
    QVERIFY(std::setlocale(LC_ALL, "de_DE.UTF-8") != nullptr);
    QLocale::setDefault(QLocale::German);
    QCOMPARE(std::to_string(0.5), "0,500000");
    const QByteArrayList german = saved_files();
    std::setlocale(LC_ALL, "C");
    QLocale::setDefault(QLocale::c());
    QCOMPARE(german, plain);
  }

  void every_tab_fits_a_small_screen() {
    constexpr QSize kRoom(1362, 700);
    Driver driver(kRoom);
    driver.run_with_file("open", KVLENS_SOURCE_DIR "/tests/formats/study-1.kvstudy");
    driver.window.welcome().show();
    for (const QString& tab : ResultTabs::kNames) {
      driver.show_tab(tab);
      QCOMPARE(driver.window.size(), kRoom);
      for (const QScrollArea* page : driver.window.findChildren<QScrollArea*>())
        QVERIFY2(!page->isVisible() || page->horizontalScrollBar()->maximum() == 0,
                 qPrintable(tab));
    }
  }

  void each_codec_field_and_metric_has_a_tooltip() {
    Driver driver;
    for (const QWidget* field : driver.window.findChild<CodecEditor*>()->findChildren<QWidget*>()) {
      if (field->inherits("QComboBox") || field->inherits("QAbstractSpinBox") ||
          field->inherits("QCheckBox"))
        QVERIFY2(!field->toolTip().isEmpty(), qPrintable(field->objectName()));
    }
    driver.show_tab("compare");
    for (const char* name : {"comparison", "qualities", "latencies", "estimates", "tune_figures"}) {
      const auto* table = driver.find<FigureTable>(name);
      for (int column = 1; column < table->columnCount(); ++column)
        QVERIFY2(!table->horizontalHeaderItem(column)->toolTip().isEmpty(), name);
    }
  }

  void shortcuts_move_the_selection_and_edit() {
    Driver driver;
    auto* table = driver.find<QTreeView>("layers");
    table->setFocus();
    for (const char* keys : {"Ctrl+Right", "Ctrl+Down", "Ctrl+T", "Ctrl+I", "Ctrl+D", "Ctrl+2"})
      QTest::keySequence(table, QKeySequence(keys));
    const Selection at = driver.workbench.selection();
    QCOMPARE(std::tuple(at.layer, at.head, at.side), std::tuple(16, 1, Side::value));
    QCOMPARE(driver.ignore_text(), "0, 1, -2, -1, 16");
    QCOMPARE(driver.workbench.document().count(), 2);
    QCOMPARE(driver.workbench.view(), "compare");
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
      QVERIFY(driver.window.close());
    }
    Driver driver;
    QVERIFY(!(new Preferences(driver.window))->wants_welcome());
    QVERIFY(driver.settle());
    const QImage plot = driver.find<Plot>("channel_errors")->grab().toImage();
    QVERIFY(plot.pixelColor(1, plot.height() - 2).lightness() < 64);
    QVERIFY(!driver.find<QDockWidget>("Codecs")->isVisible());
    driver.find<QAction>("reset_layout")->trigger();
    QVERIFY(driver.find<QDockWidget>("Codecs")->isVisible());
    QAction* recent = driver.window.recent_menu().actions().first();
    QVERIFY(recent->text().endsWith("a&&b.yaml"));
    recent->trigger();
    QTRY_COMPARE(driver.workbench.document().preset().name, "a&b");
  }

  void the_model_dialog_lists_the_cached_models_that_can_be_read() {
    Driver driver;
    qputenv("HF_HUB_CACHE", driver.folder.path().toUtf8());
    for (const auto& [name, type] :
         {std::pair{"models--me--small", "llama"}, {"models--me--vision", "vit"}}) {
      const QDir entry(driver.folder.filePath(name));
      QVERIFY(entry.mkpath("refs") && entry.mkpath("snapshots/abc"));
      write_file(entry.filePath("refs/main").toStdString(), "abc");
      write_file(
          entry.filePath("snapshots/abc/config.json").toStdString(),
          fmt::format(
              R"({{"model_type": "{}", "num_hidden_layers": 3, "hidden_size": 64, "num_attention_heads": 2}})",
              type));
    }
    driver.find<QAction>("load_model_action")->trigger();
    auto* cached = driver.find<QListWidget>("cached_models");
    QTRY_COMPARE(cached->count(), 1);
    QTest::mouseClick(cached->viewport(), Qt::LeftButton, {},
                      cached->visualItemRect(cached->item(0)).center());
    driver.find<QPushButton>("load_config")->click();
    QVERIFY(driver.settle());
    QCOMPARE(driver.workbench.capture().shape.name, "me/small");
  }

  void a_long_calibration_stays_out_of_the_editor_and_in_the_preset() {
    Driver driver;
    Driver::choose(driver.find<QComboBox>("preset_picker"), "int8_channel");
    driver.run_with_file("calibrate_action", KVLENS_SAMPLE_CAPTURE);
    const Document& document = driver.workbench.document();
    const std::vector<SharedCalibration> fits = document.preset().calibrations;
    auto* yaml = driver.find<QPlainTextEdit>("preset_yaml");
    QVERIFY(yaml->toPlainText().size() < 1000 && document.yaml().size() > 50'000);
    driver.toggle_layer(3);
    Driver::retype(yaml, "kvlens: 1\nkey: int8_channel\nvalue: fp8\nignore: [4]");
    QTRY_COMPARE(driver.ignore_text(), "4");
    QCOMPARE(parse_preset(document.yaml(), "int8_channel.yaml", {}), document.preset());
    QVERIFY(document.preset().calibrations == fits);
  }

 private:
  static void save(Driver& driver, const char* action, const QString& name) {
    driver.answer_with_file(driver.folder.filePath(name));
    driver.find<QAction>(action, "error_map")->trigger();
    QVERIFY(driver.settle());
  }

  /// One of each kind, with fractions that have been both read and written.
  static QByteArrayList saved_files() {
    Driver driver;
    const QString source = driver.folder.filePath("source.yaml");
    write_file(source.toStdString(),
               "kvlens: 1\nname: n\nkey: {base: fp8_tensor, observer: percentile, percentile: "
               "99.5}\nvalue: fp8_tensor");
    driver.run_with_file("open_preset", source);
    driver.run_with_file("calibrate_action", KVLENS_SAMPLE_CAPTURE);
    const QDir out(driver.folder.filePath("out"));
    out.mkpath(".");
    driver.run_with_file("save_preset", out.filePath("n.yaml"));
    driver.run_with_file("save_study", out.filePath("a.kvstudy"));
    driver.run_with_file("open", out.filePath("a.kvstudy"));
    driver.run_with_file("report", out.filePath("a.html"));
    save(driver, "save_csv", "out/a.csv");
    driver.open_export("FastDeploy");
    driver.find<QPushButton>("use_nearest")->click();
    driver.export_to("FastDeploy", out.filePath("serve.yaml"));
    QByteArrayList contents;
    for (const QFileInfo& file : out.entryInfoList(QDir::Files)) {
      contents << QByteArray::fromStdString(
                      std::string(map_file(file.filePath().toStdString()).bytes))
                      .replace(driver.folder.path().toUtf8(), "");
    }
    if (contents.size() != 6) qFatal("saved: %s", qPrintable(out.entryList().join(' ')));
    return contents;
  }
};

}  // namespace kvlens::test

QTEST_MAIN(kvlens::test::FinishTest)
#include "finish_test.moc"
