// The Quality and Tune tabs, on a small random model.

#include "core/plan/preset/footprint.h"
#include "core/workbench/charts/tuning_charts.h"
#include "tests/window/driver.h"
#include "views/results/token_text.h"

namespace kvlens::test {

class TuningTest : public QObject {
  Q_OBJECT

 private slots:
  void initTestCase() { QVERIFY(Driver::save_tiny_model(model_)); }

  void a_capture_alone_offers_to_load_the_model() {
    Driver driver;
    driver.show_tab("quality");
    QVERIFY(driver.message("weights_notice")
                .contains("SmolLM2-135M-Instruct, but a capture holds no weights"));
    QVERIFY(!driver.find<FigureTable>("qualities")->isVisible());
    QTest::mouseClick(driver.find<QPushButton>("", "weights_notice"), Qt::LeftButton);
    QCOMPARE(driver.find<QLineEdit>("model_name")->text(), "HuggingFaceTB/SmolLM2-135M-Instruct");
  }

  void quality_follows_the_presets() {
    Driver driver;
    driver.load_model(model_.path(), "A <b> tag & a sentence to read.");
    driver.add_preset("none");
    driver.show_tab("quality");
    const auto* table = driver.find<FigureTable>("qualities");
    const double kl = figure(table, 0, 2);
    QVERIFY(kl > 0);
    QCOMPARE(table->item(1, 2)->text(), "0");
    QCOMPARE(driver.message("quality_warnings"), "B · Nothing was quantized.");

    driver.session.document().activate(0);
    driver.toggle_layer(3);
    QCOMPARE(table->item(0, 2)->text(), "…");  // never the figure of the plan before
    QVERIFY(driver.settle());
    QVERIFY(figure(table, 0, 2) > 0 && figure(table, 0, 2) != kl);
    const std::vector<double> thousands =
        driver.find<Plot>("quantized_values")->chart().series[0].y;
    QCOMPARE(thousands, (std::vector<double>{0, 0, 3.968, 0, 3.968, 3.968, 0, 0}));

    auto* shown = driver.find<TokenText>("token_text");
    QCOMPARE(shown->toPlainText(), "A <b> tag & a sentence to read.");
    click(driver.find<Plot>("kl_by_position"), 0, 1);
    QCOMPARE(shown->textCursor().selectedText(), "<");
    const QString hover = shown->hover_text(shown->cursorRect().center() - QPoint(3, 0));
    QVERIFY(hover.contains("<b>“&lt;”</b>, token 2") && hover.contains("Unquantized") &&
            hover.contains("A · turboquant_4bit_nc"));
    QCOMPARE(hover.count("<tr>"), 7);
  }

  void a_kl_limit_marks_the_presets_that_pass_it() {
    Driver driver;
    driver.load_model(model_.path());
    driver.add_preset("q8_0");
    driver.show_tab("quality");
    const auto* table = driver.find<FigureTable>("qualities");
    QVERIFY(figure(table, 1, 2) < figure(table, 0, 2) / 2);
    driver.enter("max_kl", QString::number(figure(table, 0, 2) / 2, 'f', 6));
    QCOMPARE(table->item(0, 1)->text(), "✗ not met");
    QCOMPARE(table->item(1, 1)->text(), "✓ met");
    QVERIFY(driver.message("quality_warnings").contains("A · turboquant_4bit_nc has a mean KL"));
  }

  void a_calibration_has_its_own_tokens_and_dtype() {
    Driver driver;
    driver.load_model(model_.path());
    Driver::choose(driver.find<QComboBox>("preset_picker"), "int8_head");
    driver.show_tab("scales");
    driver.enter("calibration_tokens", "7");
    const QString file = driver.saved("words.txt", "More than seven bytes of text");
    driver.run_with_file("calibrate_action", file);
    QVERIFY(driver.label("fit_notes").contains("words.txt (7 tokens)"));
    const std::string in_float32 = driver.session.document().yaml();
    Driver::choose(driver.find<QComboBox>("calibration_dtype"), "bfloat16");
    driver.run_with_file("calibrate_action", file);
    QVERIFY(driver.session.document().yaml() != in_float32);
  }

  void the_needle_test_shows_each_grid_and_ages() {
    Driver driver;
    driver.load_model(model_.path(), "Too short for a haystack.");
    driver.show_tab("quality");
    driver.find<QTabWidget>("quality_pages")->setCurrentIndex(1);
    Driver::retype(driver.find<QLineEdit>("needle_lengths"), "150, 300, 600, 1200");
    QTest::mouseClick(driver.find<QPushButton>("run_needle"), Qt::LeftButton);
    QVERIFY(driver.settle());
    const QList<HeatMap*> grids = driver.window.findChildren<HeatMap*>("needle_grid");
    QVERIFY(grids[1]->isVisible() && !grids[2]->isVisible());
    QCOMPARE(grids[1]->map().legend, "0 of 60 found");
    QVERIFY(
        grids[1]->map().hover(3, 4, 0).starts_with("1200 tokens, at a depth of 100%\nNo evidence"));
    QCOMPARE(driver.find<FigureTable>("needle_contests")->item(0, 3)->text(), "1.00");
    QVERIFY(!driver.message("needle_warnings").contains("outdated"));
    driver.toggle_layer(3);
    QVERIFY(driver.message("needle_warnings").contains("outdated"));
  }

  void tunes_and_uses_points_of_the_frontier() {
    Driver driver;
    open_tune(driver);
    QVERIFY(status(driver).contains("3 of 35 trials are done. Tuning will take an estimated"));
    QVERIFY(driver.find<Plot>("key_sensitivity")->title().contains("KL by layer"));
    QCOMPARE(driver.label("tune_engine"), "for vLLM + KV Lens");
    tune(driver);
    auto* frontier = driver.find<Plot>("frontier");
    QCOMPARE(frontier->chart().series[kBuiltIn].x.size(), 14);
    QVERIFY(driver.find<Plot>("value_sensitivity")
                ->chart()
                .series.back()
                .name.starts_with("Noise floor"));

    const auto* table = driver.find<FigureTable>("tune_figures");
    QTest::mouseClick(driver.find<QPushButton>("use_tuned"), Qt::LeftButton);
    QVERIFY(driver.settle());
    const double tuned_bits = figure(table, 0, 1);
    QVERIFY(tuned_bits > 4.45 && tuned_bits <= 4.5);
    for (const int column : {3, 4})
      QCOMPARE(table->item(0, column)->text(), table->item(1, column)->text());
    QVERIFY(driver.session.document().is_edited(0));  // so closing asks first

    click(frontier, kPredicted, 0);
    Plan smallest = driver.session.plan();
    smallest.keep = {};
    QCOMPARE(footprint(smallest, 256).bits_per_value(), 1.5);
    driver.find<QAction>("undo")->trigger();
    QCOMPARE(figure(table, 0, 1), tuned_bits);
    QVERIFY(driver.settle());
    click(frontier, kBuiltIn, 0);
    QVERIFY(driver.session.document().labels()[0].startsWith("A · fp8"));
    QCOMPARE(driver.session.document().preset().target, "plugin");  // as it was measured

    driver.find<QSpinBox>("tune_tokens")->setValue(64);
    QTRY_VERIFY(status(driver).contains("3 of 131"));
    QTRY_COMPARE(driver.session.workbench()->latest_tuning()->split.trials.size(), 64);
    QVERIFY(frontier->chart().series[kBuiltIn].x.empty());
  }

  void an_unticked_layer_is_predicted_at_once_and_measured_later() {
    Driver driver;
    open_tune(driver);
    Driver::choose(driver.find<QComboBox>("tune_codecs"), "the preset's codecs");
    Driver::choose(driver.find<QComboBox>("engine"), "vLLM");
    tune(driver);
    QVERIFY(driver.message("tune_problem").contains("the smallest possible budget is 10.38 bits"));
    driver.find<QDoubleSpinBox>("tune_limit")->setValue(12);
    click(driver.find<Plot>("allocation"), 0, 4);
    QCOMPARE(driver.find<QLineEdit>("tune_pins")->text(), "4");
    tune(driver);
    QCOMPARE(driver.message("tune_problem"), "");

    const auto* table = driver.find<FigureTable>("tune_figures");
    const double bits = figure(table, 0, 1);
    const double predicted = figure(table, 0, 3);
    for (const int row : {2, 3}) driver.toggle_layer(row);
    QVERIFY(figure(table, 0, 1) > bits);
    QVERIFY(figure(table, 0, 3) > 0 && figure(table, 0, 3) < predicted);
    QCOMPARE(table->item(0, 4)->text(), "…");
    QVERIFY(driver.settle());
    QVERIFY(figure(table, 0, 4) > 0);

    QTest::mouseClick(driver.find<QPushButton>("use_tuned"), Qt::LeftButton);
    QVERIFY(driver.settle());
    QVERIFY(driver.is_ticked(4) && !driver.is_ticked(0));
    QCOMPARE(table->rowCount(), 2);
  }

  void a_cancelled_search_goes_on_and_a_new_capture_ends_it() {
    Driver driver;
    open_tune(driver);
    const auto start_and_wait_for_trials = [&] {
      QTest::mouseClick(driver.find<QPushButton>("start_tuning"), Qt::LeftButton);
      const QString before = status(driver);
      return QTest::qWaitFor([&] { return status(driver) != before; }, 60'000);
    };
    QVERIFY(start_and_wait_for_trials());
    driver.session.jobs().cancel_all();
    QTRY_VERIFY(driver.find<QPushButton>("start_tuning")->isEnabled());
    QVERIFY(start_and_wait_for_trials());
    driver.session.open_sample();
    QVERIFY(driver.settle());
    QCOMPARE(driver.message("fault"), "");
    QVERIFY(!driver.find<Plot>("frontier")->isVisible());
  }

  void the_needle_test_takes_lengths_depths_and_repeats() {
    Driver driver;
    driver.load_model(model_.path());
    driver.show_tab("quality");
    driver.find<QTabWidget>("quality_pages")->setCurrentIndex(1);
    const auto run_at = [&](const QString& depths) {
      Driver::retype(driver.find<QLineEdit>("needle_depths"), depths);
      QTest::mouseClick(driver.find<QPushButton>("run_needle"), Qt::LeftButton);
      return driver.settle();
    };
    Driver::retype(driver.find<QLineEdit>("needle_lengths"), "256 1k");
    driver.find<QSpinBox>("needle_repeats")->setValue(2);
    QVERIFY(run_at("10%, 110%"));
    QVERIFY(driver.message("fault").contains("Depths"));
    QVERIFY(run_at("10%, 90%"));
    QVERIFY(driver.session.study().results.needles->result.haystack.grid ==
            (NeedleGrid{{256, 1024}, {10, 90}, 2}));
  }

  void token_ids_are_loaded_and_read_in_windows() {
    Driver driver;
    const QString ids = driver.folder.filePath("ids.json");
    write_file(ids.toStdString(), "[1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9]");
    driver.find<QLineEdit>("model_token_ids")->setText(ids);
    driver.find<QSpinBox>("model_queries")->setValue(3);
    driver.find<QAction>("load_model_action")->trigger();
    Driver::retype(driver.find<QLineEdit>("model_name"), model_.path());
    QTest::mouseClick(driver.find<QPushButton>("load_model"), Qt::LeftButton);
    QVERIFY(driver.settle());
    const Capture& capture = driver.session.workbench()->capture();
    QCOMPARE(capture.token_ids, (std::vector<int64_t>{1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9}));
    QCOMPARE(capture.layers[CacheSlot{0}].query_positions.size(), 3);

    driver.show_tab("quality");
    const auto* table = driver.find<FigureTable>("qualities");
    const double whole = figure(table, 0, 2);
    driver.enter("context", "4");
    QVERIFY(figure(table, 0, 2) > 0 && figure(table, 0, 2) != whole);
    driver.find<QAction>("undo")->trigger();
    QCOMPARE(figure(table, 0, 2), whole);  // at once, as it is the first request again
  }

  void a_search_takes_candidates_and_a_number_of_trials() {
    Driver driver;
    open_tune(driver);
    Driver::choose(driver.find<QComboBox>("tune_codecs"), "these codecs:");
    Driver::retype(driver.find<QLineEdit>("tune_candidates"), "q8_0, q9_0");
    tune(driver);
    QVERIFY(driver.message("tune_problem").contains("'q9_0' is not a codec"));
    Driver::retype(driver.find<QLineEdit>("tune_candidates"), "q8_0, q4_0");
    driver.find<QDoubleSpinBox>("tune_limit")->setValue(13);
    driver.find<QSpinBox>("tune_trials")->setValue(20);
    driver.enter("context", "1k");
    Driver::retype(driver.find<QLineEdit>("tune_pins"), "0; 2-3=q8_0; 99");
    tune(driver);
    const auto tuning = driver.session.study().results.tuning;
    QCOMPARE(std::pair(tuning->trials, tuning->goal.context), std::pair(20, int64_t{1024}));
    QCOMPARE(driver.label("tune_context"), "at a context of 1k tokens");
    QVERIFY(driver.message("tune_warnings").contains("99"));
    const Plan& tuned = tuning->chosen.value().quality->plan;
    QVERIFY(!tuned.layers[CacheSlot{0}].is_coded());  // as the active preset has it
    QCOMPARE(tuned.layers[CacheSlot{3}].codecs_in_use().value.bits, 8);
    for (const LayerPlan& layer : tuned.layers)
      QVERIFY(!layer.is_coded() || layer.codecs.key.bits == 4 || layer.codecs.key.bits == 8);

    const QString file = driver.folder.filePath("a.kvstudy");
    driver.run_with_file("save_study", file);
    driver.find<QSpinBox>("tune_trials")->setValue(30);
    driver.find<QLineEdit>("tune_candidates")->clear();
    driver.find<QLineEdit>("tune_pins")->clear();
    driver.session.open_file(file);
    QVERIFY(driver.settle());
    QCOMPARE(driver.find<QSpinBox>("tune_trials")->value(), 20);
    QCOMPARE(driver.find<QLineEdit>("tune_candidates")->text(), "q8_0, q4_0");
    QCOMPARE(driver.find<QLineEdit>("tune_pins")->text(), "0; 2, 3=q8_0");
  }

 private:
  static double figure(const FigureTable* table, int row, int column) {
    return table->item(row, column)->text().toDouble();
  }
  static QString status(Driver& driver) { return driver.find<QLabel>("tune_status")->text(); }

  static void click(Plot* plot, int series, int index) {
    Driver::click(plot, plot->place_of(series, index));
  }

  void open_tune(Driver& driver) {
    driver.load_model(model_.path(), QString(768, 'x').replace("xxx", "ab "));
    driver.show_tab("tune");
  }

  static void tune(Driver& driver) {
    QTest::mouseClick(driver.find<QPushButton>("start_tuning"), Qt::LeftButton);
    QVERIFY(driver.settle());
  }

  QTemporaryDir model_;
};

}  // namespace kvlens::test

QTEST_MAIN(kvlens::test::TuningTest)
#include "tuning_test.moc"
