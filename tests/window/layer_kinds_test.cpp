// Recurrent, sharing, chunked and sparse layers, in the layer table and in the plots.

#include <QAbstractItemModelTester>
#include <QToolTip>

#include "core/model/capture/capture_file.h"
#include "tests/window/driver.h"
#include "views/results/tune_view.h"

namespace kvlens::test {
namespace {

using Layers = LayerTableModel;

/// Layers 0 to 2 and 4 are recurrent, 3 is chunked, 5 has only an MLP, and 8 and 9 read 6's cache.
void open_mixed_capture(Driver& driver) {
  Capture capture = driver.session.workbench()->capture();
  ModelShape& shape = capture.shape;
  capture.config.clear();
  capture.layers.resize(3);
  shape.layers.resize(3);
  for (const auto& [slot, index] : {std::pair{0, 3}, {1, 6}, {2, 7}})
    shape.layers[CacheSlot{slot}].index = LayerIndex{index};
  shape.layer_count = 10;
  shape.uncached_layers = 7;
  shape.recurrent_layers = {LayerIndex{0}, LayerIndex{1}, LayerIndex{2}, LayerIndex{4}};
  shape.recurrence = "Mamba-2";
  shape.layers.front().attention.window = 100;
  shape.layers.front().attention.is_chunked = true;
  shape.layers[CacheSlot{1}].readers = {{LayerIndex{8}, "<b>eight"}, {LayerIndex{9}, "nine"}};

  CapturedLayer& shared = capture.layers[CacheSlot{1}];
  Extent extent = shared.queries.extent;
  extent.tokens *= 3;
  shared.queries = random_normal(DType::bfloat16, extent, 1);
  std::vector<int64_t> positions;
  for (const int64_t at : shared.query_positions) positions.insert(positions.end(), 3, at);
  shared.query_positions = positions;

  const QString file = driver.folder.filePath("mixed.safetensors");
  write_capture(any_output(file.toStdString()), capture, *driver.session.compute().backend());
  driver.drop(file);
  Driver::retype(driver.find<QLineEdit>("ignore"), "3");
  QVERIFY(driver.settle());
}

QStringList column_of(Driver& driver, int column, int role = Qt::DisplayRole) {
  QStringList cells;
  for (int row = 0; row < driver.find<QTreeView>("layers")->model()->rowCount(); ++row)
    cells << driver.layer_cell(row, column, role).toString();
  return cells;
}

QString current_layer(Driver& driver) {
  return driver.find<QTreeView>("layers")->currentIndex().siblingAtColumn(0).data().toString();
}

}  // namespace

class LayerKindsTest : public QObject {
  Q_OBJECT

 private slots:
  void the_table_names_each_layer() {
    Driver driver;
    const QAbstractItemModelTester tester(driver.find<QTreeView>("layers")->model());
    open_mixed_capture(driver);
    QCOMPARE(column_of(driver, Layers::kLayer),
             (QStringList{"0-2", "3", "4-5", "6", "7", "8", "9"}));
    QCOMPARE(
        column_of(driver, Layers::kKey, Layers::kKindRole),
        (QStringList{"3 × Mamba-2", "Chunks of 100", "1 × Mamba-2, 1 × MLP only",
                     "Also read by 8, 9", "", "Reads layer 6's cache", "Reads layer 6's cache"}));
    QCOMPARE(driver.layer_cell(5, Layers::kBytes).toString(), "");
    const LayerErrors& own = driver.session.errors(0)->if_quantized[CacheSlot{1}].by_reader[1];
    QCOMPARE(driver.layer_cell(5, Layers::kError).toString(),
             text(number_text(own.mean(Metric::output_nmse))));
    QVERIFY(driver.layer_cell(5, 0, Qt::ToolTipRole).toString().contains("&lt;b&gt;eight"));
    QCOMPARE(driver.label("ignore_matches"), "Ignores 1 of 3 layers with a cache: 3");
  }

  void ticking_a_reader_ticks_its_owner_and_a_recurrent_layer_cannot_be() {
    Driver driver;
    open_mixed_capture(driver);
    driver.toggle_layer(6);
    QCOMPARE(driver.ignore_text(), "3, 6");
    QVERIFY(!driver.is_ticked(3) && driver.is_ticked(4) && !driver.is_ticked(5));
    driver.toggle_layer(0);
    QCOMPARE(driver.ignore_text(), "3, 6");

    driver.click_layer(5);
    driver.click_layer(6, Qt::ControlModifier);
    driver.find<QAction>("toggle_layers")->trigger();
    QCOMPARE(driver.ignore_text(), "3");
  }

  void the_arrow_keys_pass_over_recurrent_layers_and_stop_at_readers() {
    Driver driver;
    open_mixed_capture(driver);
    driver.click_layer(1);
    auto* table = driver.find<QTreeView>("layers");
    QTest::keyClick(table, Qt::Key_Up);
    QStringList visited;
    for (int step = 0; step < 5; ++step) {
      QVERIFY(driver.settle());
      visited << current_layer(driver) + " in " + driver.shown("layer");
      QTest::keyClick(table, Qt::Key_Down);
    }
    QCOMPARE(visited, (QStringList{"3 in 3", "6 in 6 (shared)", "7 in 7", "8 in 6 (shared)",
                                   "9 in 6 (shared)"}));
    QTest::keyClick(table, Qt::Key_Home);
    QCOMPARE(current_layer(driver), "3");
  }

  void a_click_on_the_map_leads_to_a_cache() {
    Driver driver;
    open_mixed_capture(driver);
    auto* map = driver.find<HeatMap>("error_map");
    Driver::click(map, 9, 4);
    QVERIFY(driver.settle());
    QCOMPARE(driver.session.selection().slot, CacheSlot{1});
    QCOMPARE(current_layer(driver), "9");
    QVERIFY(map->map().selected == (MapCell{9, 4}));

    Driver::click(map, 1, 2);
    QVERIFY(driver.settle());
    QVERIFY(map->map().selected == (MapCell{3, 2}));
    QTest::mouseMove(driver.window.windowHandle(),
                     map->mapTo(&driver.window, map->centre_of(5, 3)));
    QTRY_VERIFY(QToolTip::text().contains("Layer 5: MLP only"));
  }

  void each_readers_attention_can_be_seen() {
    Driver driver;
    open_mixed_capture(driver);
    driver.show_tab("compare");
    auto* reader = driver.find<QComboBox>("query_layer");
    driver.click_layer(4);
    QVERIFY(driver.settle());
    QVERIFY(!reader->isVisible());
    const QString token = driver.shown("query");

    driver.click_layer(3);
    QVERIFY(driver.settle());
    const Plot* weights = driver.find<Plot>("attention_weights");
    const std::vector<double> owners = weights->chart().series.at(0).y;
    Driver::choose(reader, "9");
    QVERIFY(driver.settle());
    QCOMPARE(driver.shown("query"), token);
    QCOMPARE(weights->title(), "Attention weights of layer 9, head 0, over layer 6's cache");
    QCOMPARE(weights->chart().series.at(0).y.size(), owners.size());
    QVERIFY(weights->chart().series.at(0).y != owners);
  }

  void pinning_a_reader_pins_its_owner() {
    Driver driver;
    open_mixed_capture(driver);
    TuneView view;
    view.ask_for_weights("", false);
    view.present(driver.session.subject(), driver.session.shape(), {.has_model = true});
    emit view.findChild<Plot*>("allocation")->clicked(8.2);
    QCOMPARE(view.findChild<QLineEdit*>("tune_pins")->text(), "6");
  }
};

}  // namespace kvlens::test

QTEST_MAIN(kvlens::test::LayerKindsTest)
#include "layer_kinds_test.moc"
