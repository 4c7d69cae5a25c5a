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

  static constexpr const char* kScript = R"(#!/bin/sh
# Ask Dana before changing this.
exec vllm serve org/model \
  --kv-cache-dtype fp8 \
  --port 8001
)";

  static QString content(const QString& file) { return text(read_text(file.toStdString())); }
  static void press_write(Driver& driver) {
    QTest::mouseClick(driver.find<QPushButton>("write_export"), Qt::LeftButton);
    QVERIFY(driver.settle());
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
    const QString file = driver.saved("recipe.yaml", kRecipe);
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
    driver.drop(driver.saved("serve.txt", "kv-cache-dtype: fp8_e5m2\n"));
    QCOMPARE(driver.session.document().count(), 2);
    QCOMPARE(driver.layer_cell(0, LayerTableModel::kKey), "fp8_e5m2");
    driver.drop(driver.saved("other.yaml", "port: 1\n"));
    QVERIFY(driver.message("fault").contains("no KV settings"));
    QCOMPARE(driver.session.document().count(), 2);
  }

  void the_first_layer_that_differs_is_in_sight() {
    Driver driver;
    driver.toggle_layer(28);
    driver.open_export("vLLM");
    const auto* layers = driver.find<QTreeWidget>("served_layers");
    QVERIFY(layers->topLevelItem(28)->text(2).startsWith("≠"));
    QTRY_VERIFY(layers->viewport()->rect().contains(
        layers->visualItemRect(layers->topLevelItem(28)).center()));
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

  void a_lens_preset_is_calibrated_and_exported_for_the_plugin() {
    Driver driver;
    Driver::choose(driver.find<QComboBox>("preset_picker"), "lens3_graded");
    QCOMPARE(driver.find<QComboBox>("engine")->currentText(), "each preset's own: vLLM + KV Lens");
    driver.open_export("vLLM + KV Lens");
    QVERIFY(can_write(driver) && preview(driver).contains("kv-cache-dtype: kvlens"));
    QVERIFY(driver.label("export_outcome").startsWith("pip install "));
    driver.find<QDialog>("export_dialog")->reject();

    const QString file = driver.folder.filePath("serve.yaml");
    driver.export_to("vLLM + KV Lens", file);
    QVERIFY2(QFileInfo::exists(driver.folder.filePath("serve.plan.yaml.fits")),
             qPrintable(driver.message("export_fault")));
    driver.drop(file);
    QCOMPARE(driver.session.plan().target, "plugin");
    QVERIFY(!lacks_fits(driver.session.plan(), kPlugin));
  }

  void a_name_that_the_engine_would_not_read_keeps_the_dialog_open() {
    Driver driver;
    driver.export_to("vLLM", driver.folder.filePath("serve.txt"));
    QVERIFY(driver.message("export_fault").contains(".yaml or .yml"));
    QVERIFY(driver.find<QDialog>("export_dialog")->isVisible());
    QVERIFY(QDir(driver.folder.path()).isEmpty());
  }

  void the_presets_own_script_is_edited_as_the_diff_shows() {
    Driver driver;
    const QString file = driver.saved("serve.sh", kScript);
    driver.drop(file);
    driver.open_export("vLLM");
    QCOMPARE(driver.find<QLineEdit>("export_file")->text(), file);
    QVERIFY(!can_write(driver) && preview(driver).contains("already has these settings"));
    driver.find<QDialog>("export_dialog")->reject();

    driver.toggle_layer(3);
    driver.open_export("vLLM");
    QVERIFY(
        preview(driver).contains(QRegularExpression(R"(\n\+.*--kv-cache-dtype-skip-layers 3)")));
    QVERIFY(
        !driver.find<QPlainTextEdit>("export_files", "export_dialog")->extraSelections().empty());
    QCOMPARE(content(file), kScript);

    // Someone else edits it meanwhile.
    const QString edited = QString(kScript).replace("8001", "8002");
    driver.saved("serve.sh", edited.toStdString());
    press_write(driver);
    QVERIFY(driver.message("export_fault").contains("The file has changed"));
    QCOMPARE(content(file), edited);
    press_write(driver);
    QVERIFY(!driver.find<QDialog>("export_dialog")->isVisible());
    for (const char* part : {"Ask Dana", "skip-layers 3", "--port 8002"})
      QVERIFY2(content(file).contains(part), part);
  }

  void a_new_file_is_written_at_once_but_an_existing_one_only_after_its_diff() {
    Driver driver;
    const QString fresh = driver.folder.filePath("new.yaml");
    const QString old = driver.saved("old.yaml", "kv-cache-dtype: fp8\nport: 1\n");
    for (const QString& file : {fresh, old}) {
      driver.open_export("vLLM");
      driver.answer_with_file(file);
      press_write(driver);
    }
    QVERIFY(content(fresh).contains("turboquant_4bit_nc"));
    QVERIFY(!content(old).contains("turboquant_4bit_nc"));
    QVERIFY(preview(driver).contains("\n-kv-cache-dtype: fp8\n"));
    press_write(driver);
    QVERIFY(content(old).contains("turboquant_4bit_nc") && content(old).contains("port: 1"));
  }

  void a_file_is_refused_in_place_and_its_server_is_chosen_there() {
    Driver driver;
    driver.open_export("vLLM");
    const auto choose_file = [&](const QString& file) {
      driver.answer_with_file(file);
      QTest::mouseClick(driver.find<QPushButton>("choose_export_file"), Qt::LeftButton);
      return can_write(driver);
    };
    QVERIFY(!choose_file(driver.saved("notes.txt", "Buy milk\n")));
    QVERIFY(driver.message("export_fault").contains("notes.txt"));
    const QString file = driver.saved("compose.yaml", R"(services:
  big: {image: vllm/vllm-openai, command: org/big --kv-cache-dtype fp8}
  small: {image: vllm/vllm-openai, command: org/small --kv-cache-dtype fp8}
)");
    QVERIFY(!choose_file(file));
    Driver::choose(driver.find<QComboBox>("export_server"), "small");
    QVERIFY(can_write(driver));
    press_write(driver);
    QVERIFY(content(file).contains("org/big --kv-cache-dtype fp8}"));
    QVERIFY(content(file).contains("org/small --kv-cache-dtype turboquant_4bit_nc"));
  }

  void the_preset_box_takes_typed_names() {
    Driver driver;
    driver.enter("preset_picker", "q8_0/q4_0");
    QCOMPARE(driver.layer_cell(5, LayerTableModel::kKey), "q8_0");
    QCOMPARE(driver.layer_cell(5, LayerTableModel::kValue), "q4_0");
    QCOMPARE(driver.shown("engine"), "each preset's own: llama.cpp");
    driver.enter("preset_picker", "q9_9");
    QVERIFY(driver.message("fault").contains("no such built-in preset"));
    QCOMPARE(driver.shown("preset_picker"), "q8_0/q4_0");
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
