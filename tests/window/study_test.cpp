// Saving, opening, losing and recovering studies, through the real widgets.

#include "core/base/files.h"
#include "core/workbench/charts/tuning_charts.h"
#include "core/workbench/study/study_file.h"
#include "tests/window/driver.h"
#include "views/results/token_text.h"

namespace kvlens::test {

class StudyTest : public QObject {
  Q_OBJECT

 private slots:
  void initTestCase() { QVERIFY(Driver::save_tiny_model(model_)); }

  void a_saved_study_opens_as_it_was_left() {
    Driver first;
    const QString file = first.folder.filePath("mine.kvstudy");
    first.add_preset("q4_0");
    first.toggle_layer(7);
    first.show_tab("compare");
    Driver::click(first.window.findChildren<HeatMap*>("preset_map")[0], 11, 5);
    QVERIFY(first.window.windowTitle().startsWith("•"));
    first.run_with_file("save_study", file);
    QVERIFY(first.window.windowTitle().startsWith("mine.kvstudy"));
    QVERIFY(first.window.close());

    Driver second;
    second.drop(file);
    QCOMPARE(second.session.document().labels(), first.session.document().labels());
    QCOMPARE(second.session.selection(), first.session.selection());
    QCOMPARE(second.session.view(), "compare");
    QCOMPARE(second.find<HeatMap>("difference_map")->map().values,
             first.find<HeatMap>("difference_map")->map().values);
    second.show_tab("codebook");
    QCOMPARE(second.find<Plot>("code_use")->chart().series.at(0).y.size(), 16);

    second.toggle_layer(8);
    second.answer(QMessageBox::Save);
    QVERIFY(!second.window.close());
    QTRY_VERIFY(!second.window.isVisible());
    QCOMPARE(to_text(read_study(file.toStdString()).presets[1].preset.ignore), "7, 8");
  }

  void a_servers_study_shows_every_result_with_no_model() {
    Driver driver;
    driver.run_with_file("open", kFromTheCommandLine);
    driver.show_tab("quality");
    QCOMPARE(driver.find<FigureTable>("qualities")->item(1, 2)->text(), "0.00679");
    QCOMPARE(driver.find<TokenText>("token_text")->toPlainText(), "Twenty bytes of text");
    QCOMPARE(driver.window.findChildren<HeatMap*>("needle_grid")[3]->map().title, "C · tuned");
    driver.show_tab("latency");
    QVERIFY(driver.find<QLabel>("latency_method")->text().contains("Measured on CPU (1 thread"));
    driver.show_tab("tune");
    QVERIFY(!driver.find<QPushButton>("start_tuning")->isEnabled());
    auto* frontier = driver.find<Plot>("frontier");
    Driver::click(frontier, frontier->place_of(kBuiltIn, 0));
    QCOMPARE(driver.session.document().preset().name, "fp8");
    QVERIFY(driver.find<FigureTable>("tune_figures")->item(0, 4)->text().toDouble() > 0);
  }

  void results_alone_take_any_ignore_list_and_survive_an_edit() {
    Driver driver;
    const QString file = driver.folder.filePath("small.kvstudy");
    const std::vector<double> errors = driver.find<HeatMap>("error_map")->map().values;
    driver.run_with_file("save_results", file);
    QVERIFY(QFileInfo(file).size() < 100'000);
    driver.run_with_file("open", file);
    driver.toggle_layer(0);
    QVERIFY(driver.window.tabs().is_current() && !driver.session.workbench()->has_tensors());
    QCOMPARE(driver.find<HeatMap>("error_map")->map().values, errors);
    driver.show_tab("compare");

    Driver::retype(driver.find<QSpinBox>("bits", "key_codec"), "3\n");
    QTRY_VERIFY(driver.find<QPushButton>("resume")->isVisible());
    QVERIFY(driver.find<QPushButton>("resume")->text().contains("the study has no results"));
    driver.find<QAction>("save_study")->trigger();
    QVERIFY(driver.settle());
    driver.run_with_file("open", file);
    Driver::retype(driver.find<QSpinBox>("bits", "key_codec"), "4\n");
    QVERIFY(driver.window.tabs().is_current());
  }

  void measurements_are_not_replaced_unasked_and_outlive_loading_the_same_model() {
    Driver driver;
    driver.load_model(model_.path());
    driver.show_tab("quality");
    const SharedQuality measured = driver.session.study().results.qualities.at(0).quality;
    driver.load_model(model_.path());
    QCOMPARE(driver.session.study().results.quality_of(driver.session.plan()), measured);
    driver.answer(QMessageBox::Cancel);
    driver.load_model(model_.path(), "Another text");
    QCOMPARE(driver.session.workbench()->capture().tokens, 20);
    driver.answer(QMessageBox::Discard);
    driver.load_model(model_.path(), "Another text");
    QCOMPARE(driver.session.study().results.quality_of(driver.session.plan())->baseline->ids.size(),
             12);
    driver.answer(QMessageBox::Discard);
    QVERIFY(driver.window.close());
  }

  void unsaved_work_comes_back_after_a_crash_but_not_after_closing() {
    QDir(qEnvironmentVariable("XDG_DATA_HOME") + "/kvlens/drafts").removeRecursively();
    {
      Driver crashed;
      crashed.toggle_layer(9);
      QTRY_COMPARE(drafts().size(), 1);
      QVERIFY(!Driver().window.studies().has_orphan());  // while its window lives
    }
    Driver driver;
    driver.window.offer_orphan();
    QTest::mouseClick(driver.find<QPushButton>("", "orphan_notice"), Qt::LeftButton);
    QVERIFY(driver.settle());
    QCOMPARE(driver.ignore_text(), "0, 1, -2, -1, 9");
    QVERIFY(driver.session.workbench()->has_tensors() && driver.window.studies().is_modified());
    driver.answer(QMessageBox::Discard);
    QVERIFY(driver.window.close());
    QCOMPARE(drafts(), QStringList());
  }

  void a_failed_save_keeps_the_window_open_and_the_work_unsaved() {
    Driver driver;
    driver.toggle_layer(9);
    driver.run_with_file("save_study", "/proc/mine.kvstudy");
    QVERIFY(driver.message("fault").contains("/proc/mine.kvstudy"));
    QVERIFY(driver.window.studies().is_modified() && driver.window.isVisible());
  }

  void closing_waits_for_a_save() {
    const QTemporaryDir folder;
    {
      Driver driver;
      Driver::choose(driver.find<QComboBox>("preset_picker"), "lens4");
      driver.answer_with_file(folder.filePath("late.kvstudy"));
      driver.find<QAction>("save_study")->trigger();
      QVERIFY(!driver.window.close());
      QTRY_VERIFY_WITH_TIMEOUT(!driver.window.isVisible(), 60'000);
    }
    QCOMPARE(read_study(folder.filePath("late.kvstudy").toStdString()).presets[0].preset.name,
             "lens4");
  }

  void the_report_holds_the_comparison_and_the_chosen_engines_file() {
    Driver driver;
    driver.add_preset("q8_0");
    Driver::choose(driver.find<QComboBox>("export_target", "export_panel"), "llama.cpp");
    driver.run_with_file("report", driver.folder.filePath("page"));
    const QString page = text(read_text(driver.folder.filePath("page.html").toStdString()));
    driver.show_tab("compare");
    QVERIFY(page.contains("<td>" + driver.find<FigureTable>("comparison")->item(0, 6)->text() +
                          "</td>"));
    QVERIFY(page.contains("--cache-type-k q8_0"));
  }

  void no_save_replaces_a_file_of_another_kind() {
    Driver driver;
    const QString file = driver.folder.filePath("notes.txt");
    write_file(file.toStdString(), "Mine");
    for (const char* action :
         {"save_study_as", "save_results", "save_capture", "save_preset", "report"}) {
      driver.find<Notice>("fault")->set_message({});
      driver.run_with_file(action, file);
      QVERIFY2(driver.message("fault").contains("left as it is"), action);
    }
    QCOMPARE(read_text(file.toStdString()), "Mine");
  }

  void a_capture_that_is_cut_short_is_named_and_the_edits_can_be_saved() {
    Driver driver;
    const QString file = driver.folder.filePath("a.safetensors");
    QVERIFY(QFile::copy(KVLENS_SAMPLE_CAPTURE, file));
    driver.session.open_file(file);
    QVERIFY(driver.settle());
    QVERIFY(QFile::resize(file, 10'000));
    driver.add_preset("q4_0");
    QVERIFY(driver.message("fault").contains(file +
                                             ": another program changed or truncated this file"));

    const QString saved = driver.folder.filePath("a.kvstudy");
    driver.run_with_file("save_results", saved);
    const Study study = read_study(saved.toStdString());
    QCOMPARE(study.presets.size(), 2);
    QCOMPARE(study.results.errors.size(), 1);  // none from after the cut
  }

 private:
  static constexpr const char* kFromTheCommandLine =
      KVLENS_SOURCE_DIR "/tests/formats/study-1.kvstudy";

  static QStringList drafts() {
    return QDir(qEnvironmentVariable("XDG_DATA_HOME") + "/kvlens/drafts").entryList({"*.kvstudy"});
  }

  QTemporaryDir model_;
};

}  // namespace kvlens::test

QTEST_MAIN(kvlens::test::StudyTest)
#include "study_test.moc"
