// Single heads: their share of the KL, their diagnosis and their codecs. And outside quantizers.

#include "core/base/safetensors.h"
#include "core/plan/preset/preset_yaml.h"
#include "tests/window/driver.h"

namespace kvlens::test {

class HeadsTest : public QObject {
  Q_OBJECT

 private slots:
  void a_click_on_the_map_gives_one_head_its_codec() {
    Driver driver;
    auto* map = driver.find<HeatMap>("error_map");
    const Map before = map->map();
    Driver::click(map, 7, 4);
    QTest::mouseClick(driver.find<QPushButton>("edit_this_head"), Qt::LeftButton);
    QCOMPARE(driver.shown("codec_scope"), "Layer 7, KV head 1");
    Driver::choose(driver.find<QComboBox>("named_codec", "key_codec"), "q8_0");
    QVERIFY(driver.settle());
    for (int head = 0; head < before.rows; ++head)
      QCOMPARE(map->map().at(7, head) < 0.99 * before.at(7, head), head / 3 == 1);
    QVERIFY(driver.session.document().yaml().find("heads: [1]") != std::string::npos);

    driver.open_export("vLLM");
    const QTreeWidgetItem* layer = driver.find<QTreeWidget>("served_layers")->topLevelItem(7);
    QCOMPARE(layer->text(1), "lloyd4_nc, but q8_0 in head 1; int4_minmax");
    QVERIFY(layer->text(2).startsWith("≠ "));
  }

  void a_cure_is_one_click_and_can_be_undone() {
    Driver driver;
    Driver::click(driver.find<HeatMap>("error_map"), 7, 4);
    QTest::mouseClick(driver.find<QPushButton>("why_this_head"), Qt::LeftButton);
    QVERIFY(driver.settle());
    const QString before = driver.label("head_reasons");
    QVERIFY(before.startsWith("Layer 7, head 4 (KV head 1) has an output error of"));
    auto* cures = driver.find<FigureTable>("cures");
    const double promised = cures->item(0, 1)->text().toDouble();
    QTest::mouseClick(cures->viewport(), Qt::LeftButton, {},
                      cures->visualItemRect(cures->item(0, 0)).center());
    QVERIFY(driver.settle());
    const double error = driver.session.errors(0)->errors(CacheSlot{7})[Metric::output_nmse][4];
    QVERIFY(std::abs(error / promised - 1) < 0.01);
    driver.find<QAction>("undo")->trigger();
    QVERIFY(driver.settle());
    QCOMPARE(driver.label("head_reasons"), before);
  }

  void the_shares_of_kl_follow_edits_and_fits_are_saved_beside_the_preset() {
    const QTemporaryDir model;
    QVERIFY(Driver::save_tiny_model(model));
    Driver driver;
    driver.load_model(model.path(), QString(90, 'x').replace("xxx", "ab "));
    driver.session.select(driver.session.selection().with(Metric::key_kl));
    QVERIFY(driver.settle());
    const auto* map = driver.find<HeatMap>("error_map");
    QCOMPARE(map->map().rows, 2);
    const double before = map->map().at(4, 0);
    QVERIFY(before > 0);
    const double of_layer = driver.layer_cell(4, 3).toDouble();
    QVERIFY(std::abs(of_layer / (before + map->map().at(4, 1)) - 1) < 0.01);
    Driver::choose(driver.find<QComboBox>("named_codec", "key_codec"), "graded7");
    QVERIFY(driver.settle());
    QVERIFY(map->map().at(4, 0) > 0 && map->map().at(4, 0) < before / 4);

    driver.run_with_file("calibrate_action", driver.saved("words.txt", "Some other words to fit"));
    const QString file = driver.folder.filePath("plan.yaml");
    driver.run_with_file("save_preset", file);
    QVERIFY(QFileInfo(file).size() < 4096 && QFileInfo::exists(file + ".fits"));
    const std::string saved = to_yaml(driver.session.document().preset());
    Driver::choose(driver.find<QComboBox>("preset_picker"), "fp8");
    driver.drop(file);
    QVERIFY(driver.settle());
    QCOMPARE(to_yaml(driver.session.document().preset()), saved);
  }

  void an_outside_quantizer_is_one_more_row() {
    Driver driver;
    driver.show_tab("compare");
    const auto* table = driver.find<FigureTable>("comparison");
    const int rows = table->rowCount();
    Safetensors content = read_safetensors(KVLENS_SAMPLE_CAPTURE);
    const auto compare = [&](const char* name) {
      const QString file = driver.folder.filePath(name);
      write_safetensors(any_output(file.toStdString()), content);
      driver.run_with_file("compare_dequantized", file);
    };
    compare("unstated.safetensors");
    QVERIFY(driver.message("fault").contains("bits_per_value"));
    QCOMPARE(table->rowCount(), rows);
    content.metadata["bits_per_value"] = "3";
    compare("mine.safetensors");
    QCOMPARE(table->item(rows, 0)->text(), "B · mine");
    QTest::mouseClick(driver.find<QPushButton>("toggle_dequantized"), Qt::LeftButton);
    QVERIFY(driver.settle());
    QCOMPARE(table->rowCount(), rows);
  }
};

}  // namespace kvlens::test

QTEST_MAIN(kvlens::test::HeadsTest)
#include "heads_test.moc"
