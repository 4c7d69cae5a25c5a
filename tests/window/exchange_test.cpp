#include <QPlainTextEdit>

#include "core/base/files.h"
#include "tests/window/driver.h"
#include "views/panels/layer_table_model.h"

namespace kvlens::test {

class ExchangeTest : public QObject {
  Q_OBJECT

  static constexpr const char* kRecipe = R"(a_stage:
  a_modifiers:
    GPTQModifier:
      scheme: W4A16
      ignore: [lm_head, 're:.*layers\.3\..*', 're:<b>x']
      kv_cache_scheme: {num_bits: 8, type: float, observer: static_minmax}
)";

  static QString saved(Driver& driver, const QString& name, const char* content) {
    write_file(driver.folder.filePath(name).toStdString(), content);
    return driver.folder.filePath(name);
  }
  static QString preview(Driver& driver) {
    return driver.find<QPlainTextEdit>("export_files", "export_dialog")->toPlainText();
  }
  static bool can_write(Driver& driver) {
    return driver.settle() && driver.find<QPushButton>("write_export")->isEnabled();
  }

 private slots:
  void an_opened_recipe_is_audited_and_keeps_its_weights_when_exported_over() {
    Driver driver;
    const QString file = saved(driver, "recipe.yaml", kRecipe);
    driver.run_with_file("open_preset", file);
    QVERIFY(driver.settle());
    QVERIFY(!driver.is_ticked(3) && driver.is_ticked(4));
    auto* diagnostics = driver.find<QListWidget>("findings");
    QVERIFY(diagnostics->isVisible());
    QCOMPARE(diagnostics->count(), 2);
    QVERIFY(diagnostics->item(1)->text().startsWith("Line 5 · ignore: 're:<b>x' matches no layer"));
    QCOMPARE(driver.find<QPlainTextEdit>("audited_text")->textCursor().blockNumber(), 4);

    driver.toggle_layer(9);
    driver.export_to("llm-compressor", file);
    QVERIFY(!driver.find<QDialog>("export_dialog")->isVisible());
    QVERIFY(read_text(file.toStdString()).find("scheme: W4A16") != std::string::npos);
    QVERIFY(read_text(driver.folder.filePath("recipe.vllm.yaml").toStdString())
                .ends_with("kv-cache-dtype-skip-layers: [3, 9]\n"));
  }

  void a_dropped_file_joins_the_comparison_unless_it_has_no_kv_settings() {
    Driver driver;
    driver.drop(saved(driver, "serve.txt", "kv-cache-dtype: fp8_e5m2\n"));
    QCOMPARE(driver.session.document().count(), 2);
    QCOMPARE(driver.layer_cell(0, LayerTableModel::kKey), "fp8_e5m2");
    driver.drop(saved(driver, "other.yaml", "port: 1\n"));
    QVERIFY(driver.message("fault").contains("no KV settings"));
    QCOMPARE(driver.session.document().count(), 2);
  }

  void a_plan_that_cannot_be_served_is_offered_the_nearest_with_its_error() {
    Driver driver;
    driver.open_export("llama.cpp");
    QVERIFY(!can_write(driver));
    QVERIFY(preview(driver).contains("llama.cpp cannot serve this plan"));
    const QTreeWidgetItem* layer = driver.find<QTreeWidget>("served_layers")->topLevelItem(0);
    QCOMPARE(layer->text(1), "unquantized");
    QCOMPARE(layer->text(2), "≠ q4_0");
    QVERIFY(driver.settle());
    const QAbstractItemModel* errors = driver.find<QAbstractItemView>("nearest_errors")->model();
    QCOMPARE(errors->rowCount(), 2);
    const double offered = errors->index(1, 3).data().toDouble();

    QTest::mouseClick(driver.find<QPushButton>("use_nearest"), Qt::LeftButton);
    QVERIFY(driver.settle() && can_write(driver));
    QVERIFY(preview(driver).contains("--cache-type-k q4_0"));
    const double measured = driver.session.errors(0)->mean(kMetrics[0]).value();
    QVERIFY(std::abs(offered / measured - 1) < 0.01);
    driver.find<QAction>("undo")->trigger();
    QVERIFY(!can_write(driver));
  }

  void a_name_that_the_engine_would_not_read_keeps_the_dialog_open() {
    Driver driver;
    driver.export_to("vLLM", driver.folder.filePath("serve.txt"));
    QVERIFY(driver.message("export_fault").contains(".yaml or .yml"));
    QVERIFY(driver.find<QDialog>("export_dialog")->isVisible());
    QVERIFY(QDir(driver.folder.path()).isEmpty());
  }

  void a_number_that_is_still_being_typed_counts_for_an_export() {
    Driver driver;
    Driver::retype(driver.find<QSpinBox>("keep_first"), "4");
    driver.open_export("vLLM");
    QVERIFY(!can_write(driver) && preview(driver).contains("first 4"));
  }

  void the_forks_preset_exports_only_when_asked_for() {
    Driver driver;
    Driver::choose(driver.find<QComboBox>("preset_picker"), "turboquant_k8v4_spec_nc");
    driver.open_export("vLLM");
    QVERIFY(!can_write(driver));
    QTest::keyClick(driver.find<QCheckBox>("vllm_fork", "export_dialog"), Qt::Key_Space);
    QVERIFY(can_write(driver));
  }
};

}  // namespace kvlens::test

QTEST_MAIN(kvlens::test::ExchangeTest)
#include "exchange_test.moc"
