// Choosing codecs by name, and calibrating them, through the real widgets.

#include <QDoubleSpinBox>
#include <QMenu>

#include "core/model/capture/capture_file.h"
#include "core/plan/preset/preset_yaml.h"
#include "tests/window/driver.h"

namespace kvlens::test {

class ScalesTest : public QObject {
  Q_OBJECT

 private slots:
  void each_kind_of_codec_shows_in_every_view() {
    Driver driver;
    for (const char* name :
         {"q4_0", "kivi2", "lens3", "kvquant3", "nvfp4", "turboquant_split2", "fp8_attention"}) {
      Driver::choose(driver.find<QComboBox>("preset_picker"), name);
      for (const TabType& tab : tab_types()) driver.show_tab(tab.name);
      QCOMPARE(driver.message("fault"), "");
      QVERIFY(driver.find<HeatMap>("error_map")->map().at(9, 4) > 0);
      QVERIFY(driver.find<Plot>("value_histogram")->chart().placeholder.empty());
    }
  }

  void a_named_codec_and_its_stages_are_set_for_one_side_of_one_layer() {
    Driver driver;
    driver.click_layer(4);
    Driver::choose(driver.find<QComboBox>("codec_scope"), "Selected: layer 4");
    Driver::choose(driver.find<QComboBox>("named_codec", "key_codec"), "int4_head");
    QVERIFY(!driver.find<QDoubleSpinBox>("percentile", "key_codec")->isEnabled());
    driver.find<QPushButton>("more_stages", "key_codec")->menu()->popup({});
    QTest::keyClick(driver.find<QCheckBox>("zero_point", "key_codec"), Qt::Key_Space);
    QTest::keyClick(driver.find<QComboBox>("observer", "key_codec"), Qt::Key_Down);
    Driver::retype(driver.find<QDoubleSpinBox>("percentile", "key_codec"), "99.5\n");
    driver.find<QPushButton>("more_stages", "key_codec")->menu()->hide();
    QCOMPARE(driver.layer_cell(4, LayerTableModel::kKey),
             "int4_head_zp observer percentile percentile 99.5");
    QCOMPARE(driver.layer_cell(4, LayerTableModel::kValue), "int4_minmax");
    QCOMPARE(driver.layer_cell(5, LayerTableModel::kKey), "lloyd4_nc");

    Driver::choose(driver.find<QComboBox>("probability_type"), "INT8");
    QVERIFY(driver.session.plan().layers[CacheSlot{4}].arithmetic.is_lossy());
    QVERIFY(!driver.session.plan().layers[CacheSlot{5}].arithmetic.is_lossy());
  }

  void calibrates_on_a_file_shows_clipping_saves_and_undoes() {
    Driver driver;
    driver.show_tab("scales");
    QVERIFY(!driver.find<QPushButton>("calibrate")->isEnabled());
    Driver::choose(driver.find<QComboBox>("preset_picker"), "fp8");
    QCOMPARE(origin(driver), "default (1.0)");
    Driver::choose(driver.find<QComboBox>("preset_picker"), "int8_head");
    QCOMPARE(origin(driver), "calibrated on this text");

    driver.run_with_file("calibrate_action", quieter_capture(driver));
    QCOMPARE(origin(driver), "calibrated");
    QVERIFY(driver.find<QLabel>("fit_notes")
                ->text()
                .contains("quiet.safetensors (256 tokens), and scored on this separate text"));
    const Map& clipped = driver.find<HeatMap>("clipped_map")->map();
    QCOMPARE(clipped.rows, 3);
    QVERIFY(clipped.at(9, 2) > 1);
    Driver::click(driver.find<HeatMap>("clipped_map"), 9, 2);
    QCOMPARE(driver.session.selection().head, 6);

    const QString file = driver.folder.filePath("mine.yaml");
    driver.run_with_file("save_preset", file);
    QVERIFY(load_preset(file.toStdString()).preset.calibrations ==
            driver.session.document().preset().calibrations);
    QTest::mouseClick(driver.find<QPushButton>("forget_scales"), Qt::LeftButton);
    QCOMPARE(origin(driver), "calibrated on this text");
    driver.find<QAction>("undo")->trigger();
    QCOMPARE(origin(driver), "calibrated");
  }

  void bad_scales_are_named_and_nothing_is_measured_with_them() {
    Driver driver;
    const QString file = driver.folder.filePath("bad.yaml");
    write_file(file.toStdString(),
               "kvlens: 1\nkey: fp8_tensor\nignore: [2-29]\ncalibration: [{side: key, layers: {0: "
               "{scale: 0.02}, 1: {scale: 0}}}]\n");
    driver.run_with_file("open_preset", file);
    QTRY_VERIFY(driver.message("fault").contains("In layer 1, the keys' scale is zero."));
    QVERIFY(!driver.window.tabs().is_current());
    driver.show_tab("scales");
    QCOMPARE(driver.message("scale_faults"), "In layer 1, the keys' scale is zero.");

    driver.toggle_layer(1);
    QCOMPARE(origin(driver), "loaded");
    QCOMPARE(driver.message("scale_faults"), "");
  }

  void a_long_calibration_stays_out_of_the_editor_and_in_the_preset() {
    Driver driver;
    Driver::choose(driver.find<QComboBox>("preset_picker"), "int8_channel");
    driver.run_with_file("calibrate_action", KVLENS_SAMPLE_CAPTURE);
    const Document& document = driver.session.document();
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
  /// Of the first layer's keys.
  static QString origin(Driver& driver) {
    return driver.settle() ? driver.find<FigureTable>("scale_table")->item(0, 2)->text()
                           : "unsettled";
  }

  /// The sample at a quarter of its size, as if from another text.
  static QString quieter_capture(Driver& driver) {
    Capture capture = driver.session.workbench()->capture();
    std::ranges::reverse(capture.token_ids);
    for (CapturedLayer& layer : capture.layers) {
      const Tensor loud = layer.cache.key;
      layer.cache.key = host_tensor(loud.dtype, loud.extent);
      const auto [heads, tokens, dim] = loud.extent;
      for (int64_t i = 0; i < heads * tokens * dim; ++i) {
        layer.cache.key.set(i / dim / tokens, i / dim % tokens, i % dim,
                            loud.at(i / dim / tokens, i / dim % tokens, i % dim) / 4);
      }
    }
    QString file = driver.folder.filePath("quiet.safetensors");
    write_capture(any_output(file.toStdString()), capture, *driver.session.compute().backend());
    return file;
  }
};

}  // namespace kvlens::test

QTEST_MAIN(kvlens::test::ScalesTest)
#include "scales_test.moc"
