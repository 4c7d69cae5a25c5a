// Loading, tuning the ignore list, and saving, through the real widgets.

#include <QAbstractItemModelTester>
#include <QSignalSpy>
#include <QToolTip>

#include "core/base/files.h"
#include "core/model/capture/capture_file.h"
#include "tests/window/driver.h"
#include "views/results/tune_view.h"

namespace kvlens::test {

class LayersTest : public QObject {
  Q_OBJECT

 private slots:
  void initTestCase() { QVERIFY(Driver::save_tiny_model(model_)); }

  void opens_on_the_sample_and_names_the_device() {
    Driver driver;
    const Map& map = driver.find<HeatMap>("error_map")->map();
    QCOMPARE(map.columns(), 30);
    QCOMPARE(map.rows, 9);
    QVERIFY(map.title.starts_with("Output error"));
    QVERIFY(map.hatched[0] && !map.hatched[2] && map.at(0, 0) > 0);
    QVERIFY(driver.message("sample_notice").contains("SmolLM2-135M-Instruct"));
    Compute& compute = driver.session.compute();
    QCOMPARE(compute.cpu_reason().empty(), compute.model_device() == Device::cuda);
    QVERIFY(driver.find<QLabel>("device_status")->text().contains(compute.cpu_reason().c_str()));
  }

  void loads_unticks_saves_and_reopens() {
    const QTemporaryDir folder;
    const QString file = folder.filePath("mine.yaml");
    {
      Driver driver;
      const QAbstractItemModelTester tester(driver.find<QTreeView>("layers")->model());
      driver.load_model(model_.path());
      QCOMPARE(driver.session.workbench()->capture().tokens, 20);
      QCOMPARE(driver.find<HeatMap>("error_map")->map().columns(), 8);

      driver.toggle_layer(4);
      QVERIFY(!driver.is_ticked(4));
      QCOMPARE(driver.ignore_text(), "0, 1, -2, -1, 4");
      QCOMPARE(driver.session.document().labels()[0], "A · turboquant_4bit_nc (edited)");
      driver.run_with_file("save_preset", file);
      QCOMPARE(driver.session.document().labels()[0], "A · mine");
    }
    Driver driver;
    driver.load_model(model_.path());
    QVERIFY(driver.is_ticked(4));
    driver.run_with_file("open_preset", file);
    QVERIFY(driver.settle());
    QCOMPARE(driver.ignore_text(), "0, 1, -2, -1, 4");
    QCOMPARE(driver.find<HeatMap>("error_map")->map().hatched,
             (std::vector{true, true, false, false, true, false, true, true}));
    QCOMPARE(driver.session.document().preset().codecs,
             load_preset("turboquant_4bit_nc").preset.codecs);
  }

  void a_toggle_starts_no_job_and_can_be_undone() {
    Driver driver;
    driver.click_layer(0);
    QVERIFY(driver.settle());
    const QString size = driver.find<QLabel>("size_status")->text();
    const QSignalSpy jobs(&driver.session.jobs(), &Jobs::state_changed);
    driver.toggle_layer(0);
    QVERIFY(driver.window.tabs().is_current());
    QCOMPARE(jobs.count(), 0);
    QCOMPARE(driver.ignore_text(), "1, -2, -1");
    QVERIFY(driver.message("warnings").contains("vLLM cannot serve this plan: layer 0"));
    QVERIFY(driver.find<QLabel>("size_status")->text() != size);

    QTest::keySequence(driver.find<QLineEdit>("ignore"), QKeySequence::Undo);
    QCOMPARE(driver.ignore_text(), "0, 1, -2, -1");
    QCOMPARE(driver.message("warnings"), "");
    QCOMPARE(driver.find<QLabel>("size_status")->text(), size);
  }

  void a_loose_pattern_shows_its_matches_and_offers_the_exact_one() {
    Driver driver;
    Driver::retype(driver.find<QLineEdit>("ignore"), "re:.*layers.1.*");
    QCOMPARE(driver.find<QLabel>("ignore_matches")->text(), "Ignores 11 of 30 layers: 1, 10-19");
    QVERIFY(!driver.is_ticked(14));
    QVERIFY(driver.message("warnings").contains("matches 11 layers"));

    QTest::mouseClick(driver.find<QPushButton>("narrow_pattern"), Qt::LeftButton);
    QCOMPARE(driver.ignore_text(), R"(re:.*layers\.1\.)");
    QVERIFY(driver.is_ticked(14) && !driver.is_ticked(1));
  }

  void a_broken_pattern_leaves_the_last_valid_list() {
    Driver driver;
    auto* ignore = driver.find<QLineEdit>("ignore");
    Driver::retype(ignore, "3-5, re:(");
    QVERIFY(driver.message("ignore_fault").contains("invalid regex"));
    QCOMPARE(driver.ignore_text(), "3-5, re:(");
    QCOMPARE(to_text(driver.session.document().preset().ignore), "3-5");
    driver.find<QAction>("save_preset")->trigger();
    QVERIFY(driver.message("fault").contains("ignore list has an error"));
  }

  void a_click_selects_the_head_and_hovering_gives_its_value() {
    Driver driver;
    auto* map = driver.find<HeatMap>("error_map");
    Driver::click(map, 23, 7);
    QVERIFY(driver.settle());
    QCOMPARE(driver.find<QComboBox>("head")->currentText(), "7 (KV 2)");
    QCOMPARE(driver.find<QTreeView>("layers")->currentIndex().row(), 23);
    QCOMPARE(driver.find<Plot>("channel_errors")->chart().series.at(1).y.size(), 64);
    QCOMPARE(driver.find<Plot>("token_errors")->chart().series.at(1).y.size(), 256);

    QTest::mouseMove(driver.window.windowHandle(),
                     map->mapTo(&driver.window, map->centre_of(5, 3)));
    const double value = driver.session.errors(0)->errors(CacheSlot{5})[Metric::output_nmse][3];
    QTRY_VERIFY(QToolTip::text().contains("Layer 5, head 3"));
    QVERIFY(QToolTip::text().contains(QString::number(value, 'g', 6)));

    Driver::choose(driver.find<QComboBox>("metric"), "Value error");
    QVERIFY(driver.settle());
    QCOMPARE(map->map().rows, 3);
    QVERIFY(map->map().selected == (MapCell{23, 2}));
    QCOMPARE(driver.session.selection().side, Side::value);
  }

  void the_next_metric_passes_over_those_that_a_capture_lacks() {
    Driver driver;
    Capture bare = driver.session.workbench()->capture();
    for (CapturedLayer& layer : bare.layers) {
      layer.queries = {};
      layer.query_positions.clear();
    }
    const QString file = driver.folder.filePath("bare.safetensors");
    write_capture(any_output(file.toStdString()), bare, *driver.session.compute().backend());
    driver.drop(file);
    for (const Metric next : {Metric::value_nmse, Metric::key_nmse, Metric::value_nmse}) {
      driver.find<QAction>("next_metric")->trigger();
      QCOMPARE(driver.session.selection().metric, next);
    }
  }

  void selecting_unchecking_and_pinning_go_by_the_index_in_the_model() {
    Driver driver;
    const Capture& sample = driver.session.workbench()->capture();
    Capture part = sample;
    part.layers = {};
    part.shape.layers = {};
    for (const CacheSlot slot : {CacheSlot{3}, CacheSlot{7}, CacheSlot{11}, CacheSlot{20}}) {
      part.layers.push_back(sample.layers[slot]);
      part.shape.layers.push_back(sample.shape.layers[slot]);
    }
    const QString file = driver.folder.filePath("part.safetensors");
    write_capture(any_output(file.toStdString()), part, *driver.session.compute().backend());
    driver.drop(file);

    auto* selected = driver.find<QComboBox>("layer");
    Driver::click(driver.find<HeatMap>("error_map"), 3, 0);
    QCOMPARE(selected->currentText(), "20");
    driver.click_layer(0);
    QCOMPARE(selected->currentText(), "3");
    Driver::choose(selected, "7");
    QCOMPARE(driver.session.selection().slot, CacheSlot{1});

    driver.find<QAction>("toggle_layers")->trigger();
    driver.toggle_layer(3);
    QVERIFY(driver.settle());
    QCOMPARE(driver.ignore_text(), "0, 1, -2, -1, 7, 20");
    QCOMPARE(driver.find<HeatMap>("error_map")->map().hatched,
             (std::vector{false, true, false, true}));

    // The window's own Tune tab stays hidden without weights.
    TuneView view;
    view.ask_for_weights("", false);
    view.present(driver.session.subject(), driver.session.shape(), {.has_model = true});
    view.resize(1200, 900);
    view.show();
    QVERIFY(QTest::qWaitForWindowExposed(&view));
    auto* allocation = view.findChild<Plot*>("allocation");
    Driver::click(allocation, allocation->place_of(0, 2));
    QCOMPARE(view.findChild<QLineEdit*>("tune_pins")->text(), "11");
  }

  void shortcuts_move_the_selection_and_edit() {
    Driver driver;
    auto* table = driver.find<QTreeView>("layers");
    table->setFocus();
    for (const char* keys : {"Ctrl+Right", "Ctrl+Down", "Ctrl+T", "Ctrl+I", "Ctrl+D", "Ctrl+2"})
      QTest::keySequence(table, QKeySequence(keys));
    const Selection at = driver.session.selection();
    QCOMPARE(std::tuple(at.slot, at.head, at.side), std::tuple(CacheSlot{16}, 1, Side::value));
    QCOMPARE(driver.ignore_text(), "0, 1, -2, -1, 16");
    QCOMPARE(driver.session.document().count(), 2);
    QCOMPARE(driver.session.view(), "compare");
  }

  void keeping_every_token_is_not_shown_as_lossless() {
    Driver driver;
    Driver::retype(driver.find<QSpinBox>("keep_last"), "300\n");
    QVERIFY(driver.settle());
    QVERIFY(
        driver.find<HeatMap>("error_map")->map().placeholder.starts_with("Nothing was quantized"));
    QVERIFY(driver.message("warnings").contains("nothing was quantized"));
  }

  void bad_input_is_named_and_the_open_work_stays() {
    Driver driver;
    driver.toggle_layer(9);
    const QString preset = driver.folder.filePath("<b>typo.yaml");
    write_file(preset.toStdString(), "kvlens: 1\nkye: fp8\n");
    driver.run_with_file("open_preset", preset);
    QVERIFY(driver.message("fault").contains("<b>typo.yaml:2: unknown key 'kye'"));

    const QString capture = driver.folder.filePath("cut.safetensors");
    write_file(capture.toStdString(), map_file(KVLENS_SAMPLE_CAPTURE).bytes.substr(0, 100000));
    driver.run_with_file("open", capture);
    QVERIFY(driver.settle());
    QVERIFY(driver.message("fault").contains("cut.safetensors: layers."));

    driver.load_model(driver.folder.path());
    QVERIFY(driver.message("fault").contains("config.json"));
    QCOMPARE(driver.session.workbench()->capture().tokens, 256);
    QCOMPARE(driver.ignore_text(), "0, 1, -2, -1, 9");
  }

  void a_saved_capture_opens_again() {
    Driver driver;
    driver.load_model(model_.path());
    const std::vector<double> before = driver.find<HeatMap>("error_map")->map().values;
    driver.run_with_file("save_capture", driver.folder.filePath("saved"));
    QVERIFY(driver.settle());
    driver.run_with_file("open", driver.folder.filePath("saved.safetensors"));
    QVERIFY(driver.settle());
    QCOMPARE(driver.message("fault"), "");
    QCOMPARE(driver.find<HeatMap>("error_map")->map().values, before);
  }

  void cancelled_results_look_outdated_until_they_are_measured() {
    Driver driver;
    Driver::choose(driver.find<QComboBox>("preset_picker"), "turboquant_3bit_nc");
    QVERIFY(!driver.session.jobs().is_idle());
    driver.find<QPushButton>("cancel")->click();
    auto* resume = driver.find<QPushButton>("resume");
    QTRY_VERIFY(resume->isVisible());
    QVERIFY(driver.find<HeatMap>("error_map")->title().contains("4bit"));

    QTest::mouseClick(resume, Qt::LeftButton);
    QVERIFY(driver.settle());
    QVERIFY(!resume->isVisible());
    QVERIFY(driver.find<HeatMap>("error_map")->title().contains("3bit"));
  }

  void closing_asks_about_unsaved_edits() {
    Driver driver;
    driver.toggle_layer(9);
    for (const auto answer : {QMessageBox::Cancel, QMessageBox::Discard}) {
      driver.answer(answer);
      QCOMPARE(driver.window.close(), answer == QMessageBox::Discard);
    }
  }

 private:
  QTemporaryDir model_;
};

}  // namespace kvlens::test

QTEST_MAIN(kvlens::test::LayersTest)
#include "layers_test.moc"
