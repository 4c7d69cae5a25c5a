// Editing codecs, comparing presets and exporting, through the real widgets.

#include <QHeaderView>
#include <numeric>

#include "core/base/files.h"
#include "tests/window/driver.h"

namespace kvlens::test {

class ViewsTest : public QObject {
  Q_OBJECT

 private slots:
  void edits_compares_and_exports() {
    Driver driver;
    driver.add_preset("A copy of the active preset");
    Driver::retype(driver.find<QSpinBox>("bits", "key_codec"), "3\n");
    QCOMPARE(driver.find<QLabel>("codec_size", "key_codec")->text(),
             "3.25 bits per value, 26 bytes per vector");
    QVERIFY(yaml(driver)->toPlainText().contains("bits: 3"));

    driver.show_tab("compare");
    const auto maps = driver.window.findChildren<HeatMap*>("preset_map");
    QVERIFY(maps[1]->isVisible() && !maps[2]->isVisible());
    QCOMPARE(maps[0]->map().scale, maps[1]->map().scale);
    const Map& difference = driver.find<HeatMap>("difference_map")->map();
    QCOMPARE(difference.at(9, 4), maps[0]->map().at(9, 4) - maps[1]->map().at(9, 4));
    QVERIFY(difference.at(9, 4) < 0);
    QCOMPARE(difference.scale.low, -difference.scale.high);

    driver.toggle_layer(7);
    const QString file = driver.folder.filePath("serve.yaml");
    driver.export_to("vLLM", file);
    const std::string exported = read_text(file.toStdString());
    QVERIFY(exported.ends_with(
        "kv-cache-dtype: turboquant_k3v4_nc\nkv-cache-dtype-skip-layers: [0, 1, 7, 28, 29]\n"));
    QCOMPARE(
        driver.find<QPlainTextEdit>("export_files", "export_panel")->toPlainText().toStdString(),
        exported);
  }

  void compare_takes_four_presets_sorts_and_follows_the_selection() {
    Driver driver;
    driver.show_tab("compare");
    QVERIFY(!driver.find<HeatMap>("difference_map")->map().placeholder.empty());
    for (const char* name : {"none", "turboquant_3bit_nc", "fp8"}) driver.add_preset(name);
    QVERIFY(!driver.find<QPushButton>("add_preset")->isEnabled());

    // A ignores layer 0, but B does not.
    const Map& difference = driver.find<HeatMap>("difference_map")->map();
    QVERIFY(!difference.hatched[0] && !text(difference.hover(0, 0, 0)).contains("ignored"));

    auto* table = driver.find<FigureTable>("comparison");
    QHeaderView* header = table->horizontalHeader();
    QTest::mouseClick(header->viewport(), Qt::LeftButton, {},
                      {header->sectionViewportPosition(1) + 15, 5});
    QStringList order;
    for (int row = 0; row < 4; ++row) order << table->item(row, 0)->text().left(1);
    QCOMPARE(order.join(""), "CADB");

    Driver::click(driver.window.findChildren<HeatMap*>("preset_map")[2], 11, 5);
    QVERIFY(driver.settle());
    Driver::choose(driver.find<QComboBox>("query"), "131");
    QVERIFY(driver.settle());
    const Chart& weights = driver.find<Plot>("attention_weights")->chart();
    QCOMPARE(weights.title, "Attention weights of layer 11, head 5");
    QCOMPARE(weights.series.size(), 5);
    QCOMPARE(weights.series[0].y.size(), 132);
    QCOMPARE(weights.series[2].y, weights.series[0].y);  // none

    QTest::mouseClick(driver.find<QPushButton>("remove_preset"), Qt::LeftButton);
    QVERIFY(driver.settle());
    QCOMPARE(table->rowCount(), 3);
  }

  void the_editor_offers_only_valid_choices_and_undoes() {
    Driver driver;
    auto* scale = driver.find<QComboBox>("scale", "key_codec");
    auto* bits = driver.find<QSpinBox>("bits", "key_codec");
    QVERIFY(!driver.find<QSpinBox>("sign_seed", "key_codec")->isEnabled());
    Driver::choose(driver.find<QComboBox>("code", "key_codec"), "Integer");
    QVERIFY(scale->findText("Absmax") >= 0 && scale->findText("Vector norm") < 0);
    QCOMPARE(bits->minimum(), 2);
    QVERIFY(!driver.find<QCheckBox>("norm_correction", "key_codec")->isEnabled());
    Driver::choose(driver.find<QComboBox>("rotation", "key_codec"), "Signs + Hadamard");
    QCOMPARE(driver.layer_cell(5, LayerTableModel::kKey), "int4_minmax rotated signs 0");

    for (int step = 0; step < 2; ++step) driver.find<QAction>("undo")->trigger();
    QCOMPARE(driver.session.document().labels()[0], "A · turboquant_4bit_nc");
    QCOMPARE(driver.find<QComboBox>("code", "key_codec")->currentText(), "Lloyd-Max");
  }

  void each_codec_field_has_a_tooltip() {
    Driver driver;
    for (const QWidget* field : driver.window.findChild<CodecEditor*>()->findChildren<QWidget*>()) {
      if (field->inherits("QComboBox") || field->inherits("QAbstractSpinBox") ||
          field->inherits("QCheckBox"))
        QVERIFY2(!field->toolTip().isEmpty(), qPrintable(field->objectName()));
    }
  }

  void selected_layers_get_an_override_that_vllm_refuses() {
    Driver driver;
    driver.click_layer(4);
    driver.click_layer(6, Qt::ShiftModifier);
    Driver::choose(driver.find<QComboBox>("codec_scope"), "Selected: layers 4-6");
    Driver::choose(driver.find<QComboBox>("code", "value_codec"), "FP8 E4M3");
    QCOMPARE(driver.layer_cell(5, LayerTableModel::kValue), "fp8");
    QCOMPARE(driver.layer_cell(7, LayerTableModel::kValue), "int4_minmax");
    QVERIFY(yaml(driver)->toPlainText().contains("layers: [4-6]"));
    QVERIFY(driver.settle());
    QVERIFY(driver.find<QPlainTextEdit>("export_files", "export_panel")
                ->toPlainText()
                .contains("layers 4-6: keys lloyd4_nc with values fp8"));
  }

  void typed_yaml_applies_and_an_error_is_shown_at_its_line() {
    Driver driver;
    Driver::retype(yaml(driver), "kvlens: 1\n# mine\nkey: lloyd2\nvalu: fp8");
    QTRY_VERIFY(driver.message("yaml_fault").startsWith("Line 4: unknown key 'valu'"));
    QCOMPARE(yaml(driver)->extraSelections().at(0).cursor.blockNumber(), 3);
    driver.find<QAction>("save_preset")->trigger();
    QVERIFY(driver.message("fault").contains("has an error"));

    Driver::retype(yaml(driver), "kvlens: 1\n# mine\nkey: lloyd2\nvalue: fp8");
    QTRY_COMPARE(driver.find<QSpinBox>("bits", "key_codec")->value(), 2);
    QTRY_COMPARE(driver.message("yaml_fault"), "");
    driver.toggle_layer(3);
    QCOMPARE(yaml(driver)->toPlainText(),
             "kvlens: 1\n# mine\nkey: lloyd2\nvalue: fp8\nignore: [3]\n");
  }

  void codebook_redraws_as_the_codec_is_edited() {
    Driver driver;
    driver.show_tab("codebook");
    const Chart& values = driver.find<Plot>("value_histogram")->chart();
    QCOMPARE(values.lines.at(0).x.size(), 16);
    QCOMPARE(values.lines.at(1).x.size(), 15);
    QCOMPARE(std::accumulate(values.series[0].y.begin(), values.series[0].y.end(), 0.0), 100.0);

    Driver::retype(driver.find<QSpinBox>("bits", "key_codec"), "8\n");
    QVERIFY(driver.settle());
    QCOMPARE(driver.find<Plot>("code_use")->chart().series.at(0).y.size(), 256);
    driver.click_layer(0);
    QVERIFY(driver.settle());
    QVERIFY(driver.message("codebook_remark").startsWith("Layer 0 is ignored"));
    Driver::choose(driver.find<QComboBox>("code", "key_codec"), "None");
    QVERIFY(driver.settle());
    QVERIFY(text(values.placeholder).contains("no codec"));
  }

  void rotation_shows_the_selected_side_and_says_when_the_codec_has_none() {
    Driver driver;
    driver.show_tab("rotation");
    const Map& before = driver.find<HeatMap>("before_rotation")->map();
    QCOMPARE(before.columns(), 256);
    QVERIFY(std::ranges::max(before.values) >
            std::ranges::max(driver.find<HeatMap>("after_rotation")->map().values));
    QCOMPARE(driver.find<FigureTable>("rotation_errors")->item(1, 0)->text(),
             "Plain Hadamard (in use)");
    QCOMPARE(driver.message("rotation_remark"), "");

    Driver::click(driver.find<HeatMap>("hadamard_gain"), 7, 8);
    QTest::keyClick(driver.find<QAbstractButton>("show_values"), Qt::Key_Space);
    QVERIFY(driver.settle());
    QVERIFY(before.title.starts_with("Layer 7, KV head 2, values"));
    QVERIFY(driver.message("rotation_remark").contains("does not rotate"));
  }

  void latency_draws_each_preset_between_bf16_and_the_copy_speed() {
    Driver driver;
    driver.add_preset("fp8");
    driver.show_tab("latency");
    const QString method = driver.find<QLabel>("latency_method")->text();
    QVERIFY(method.contains(driver.session.device_name()) && method.contains("not an engine's"));
    const Chart& attend = driver.find<Plot>("attend_times")->chart();
    QStringList names;
    for (const Series& series : attend.series) {
      names << text(series.name);
      QVERIFY(series.y.front() > 0);
    }
    QCOMPARE(names.first(4), QStringList({"bf16", "A", "B", "B at copy speed"}));
    QCOMPARE(names.contains("B, estimated"),
             profile_of_device(driver.session.device_name().toStdString()) != nullptr);
    QVERIFY(attend.series[1].low[0] <= attend.series[1].high[0]);
    QCOMPARE(driver.find<FigureTable>("latencies")->item(2, 8)->text(), "fused");
    for (const char* plot : {"append_times", "prefill_times"})
      QVERIFY(driver.find<Plot>(plot)->chart().series.at(2).y.front() > 0);

    // Unchecking a layer moves its share to bf16, and times nothing anew.
    const double before = attend.series[2].y[0];
    driver.toggle_layer(3);
    QVERIFY(driver.settle());
    QCOMPARE(attend.series[2].y[0], before);
    const std::vector<Series>& shares = driver.find<Plot>("layer_shares")->chart().series;
    QVERIFY(shares[0].y[3] == 0 && shares[1].y[3] > 0);
    QCOMPARE(std::accumulate(shares[0].y.begin(), shares[0].y.end(), shares[1].y[3]), 100.0);

    Driver::choose(driver.find<QComboBox>("latency_along"), "Plot against batch size");
    QVERIFY(driver.settle());
    QCOMPARE(attend.x.label, "Batch size");
    QCOMPARE(attend.series[0].x[2], 4);
  }

 private:
  static QPlainTextEdit* yaml(Driver& driver) { return driver.find<QPlainTextEdit>("preset_yaml"); }
};

}  // namespace kvlens::test

QTEST_MAIN(kvlens::test::ViewsTest)
#include "views_test.moc"
