// A person's names stay plain text, and their locale changes no file.

#include <QProcess>
#include <clocale>

#include "core/base/files.h"
#include "tests/window/driver.h"

namespace kvlens::test {

class TextTest : public QObject {
  Q_OBJECT

 private slots:
  void a_name_stays_text_in_labels_and_tooltips() {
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

 private:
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
    driver.answer_with_file(out.filePath("a.csv"));
    driver.find<QAction>("save_csv", "error_map")->trigger();
    if (!driver.settle()) qFatal("the map was not saved");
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

QTEST_MAIN(kvlens::test::TextTest)
#include "text_test.moc"
