#include <QCheckBox>
#include <QLineEdit>

#include "core/base/files.h"
#include "tests/window/driver.h"

namespace kvlens::test {

class EstimatesTest : public QObject {
  Q_OBJECT

 private slots:
  void a_config_alone_gives_layers_memory_latency_and_export() {
    Driver driver;
    driver.run_with_file("open", write(driver, "hybrid.json", kHybrid));
    QVERIFY(driver.settle());
    QVERIFY(driver.message("sample_notice").startsWith("Only the config of hybrid"));
    QVERIFY(!driver.window.tabs().isTabEnabled(0));
    QVERIFY(!driver.find<QAction>("save_capture")->isEnabled());
    QCOMPARE(driver.ignore_text(), "");  // vLLM skips no layers of a hybrid
    QCOMPARE(driver.layer_cell(1, LayerTableModel::kLayer), "7");
    QCOMPARE(driver.layer_cell(1, LayerTableModel::kError), "32k");

    const Chart& decode = driver.find<Plot>("estimated_decode")->chart();
    QVERIFY(decode.series[1].style == Series::Style::dashes);
    QVERIFY(cell(driver, 1, 5).startsWith("≈"));
    const double quantized = decode.series[1].y.back();
    QVERIFY(quantized < decode.series[0].y.back());
    driver.toggle_layer(1);
    QVERIFY(driver.settle());
    QCOMPARE(driver.ignore_text(), "7");
    QVERIFY(decode.series[1].y.back() > quantized);

    Driver::choose(driver.find<QComboBox>("estimate_context"), "1k tokens");
    QVERIFY(driver.settle());
    QCOMPARE(driver.layer_cell(1, LayerTableModel::kBytes), "2.00 MiB");
    driver.export_to("vLLM", driver.folder.filePath("serve.yaml"));
    QVERIFY(read_text(driver.folder.filePath("serve.yaml").toStdString()).ends_with("[7]\n"));

    driver.session.open_sample();
    QVERIFY(driver.settle());
    driver.show_tab("error");
    QVERIFY(!driver.find<HeatMap>("error_map")->map().values.empty());
  }

  void mla_is_named_and_gets_the_gpus_that_it_needs() {
    Driver driver;
    Driver::choose(driver.find<QComboBox>("estimate_gpu"), "NVIDIA H100 SXM 80 GB");
    driver.drop(write(driver, "config.json", kMla));
    QVERIFY(driver.settle());
    QCOMPARE(driver.find<QGroupBox>("value_codec")->title(), "RoPE key");
    QCOMPARE(driver.find<QComboBox>("estimate_gpus")->currentText(), "16 ×");
    QCOMPARE(cell(driver, 0, 1), "17.2 GiB");
    QTest::keyClick(driver.find<QCheckBox>("estimate_drafts"), Qt::Key_Space);
    QVERIFY(driver.settle());
    QCOMPARE(cell(driver, 0, 1), "17.4 GiB");
    Driver::choose(driver.find<QComboBox>("estimate_gpus"), "1 ×");
    QVERIFY(driver.settle());
    QVERIFY(driver.message("estimate_remarks").contains("do not fit"));

    // Smaller weights fit, until the share of the memory is too small for them.
    driver.find<QDoubleSpinBox>("estimate_weights")->setValue(40);
    QVERIFY(driver.settle());
    QVERIFY(!driver.message("estimate_remarks").contains("do not fit"));
    driver.find<QDoubleSpinBox>("estimate_utilization")->setValue(0.4);
    QVERIFY(driver.settle());
    QVERIFY(driver.message("estimate_remarks").contains("do not fit"));
  }

  void a_profile_that_lacks_a_rate_gives_no_time() {
    Driver driver;
    driver.add_preset("fp8_attention");
    driver.show_tab("latency");
    driver.find<QTabWidget>("latency_pages")->setCurrentIndex(1);
    driver.run_with_file("open_gpu_profile", write(driver, "bad.yaml", "kvlens_gpu: 1\n"));
    QVERIFY(driver.message("profile_fault").contains("memory_gib is missing"));
    driver.run_with_file("open_gpu_profile", write(driver, "mine.yaml", kProfile));
    QVERIFY(driver.settle());
    QVERIFY(
        driver.message("estimate_remarks").contains("mine has no tensor-core throughput for fp8"));
    QVERIFY(cell(driver, 1, 5).startsWith("≈"));
    QCOMPARE(cell(driver, 2, 5), "–");
  }

 private:
  static constexpr const char* kHybrid = R"({"model_type": "qwen3_5_text", "vocab_size": 999,
      "num_hidden_layers": 16, "hidden_size": 2048, "num_attention_heads": 16,
      "num_key_value_heads": 2})";
  static constexpr const char* kMla = R"({"model_type": "deepseek_v3", "vocab_size": 129280,
      "num_hidden_layers": 61, "hidden_size": 7168, "num_attention_heads": 128,
      "n_routed_experts": 256, "moe_intermediate_size": 2048, "max_position_embeddings": 163840,
      "num_nextn_predict_layers": 1, "quantization_config": {"quant_method": "fp8"}})";
  static constexpr const char* kProfile =
      "{kvlens_gpu: 1, memory_gib: 8, bandwidth_gb_per_s: 100, matrix_tops: {bf16: 50}, "
      "vector_tops: 5}";

  static QString write(Driver& driver, const char* name, const char* content) {
    write_file(driver.folder.filePath(name).toStdString(), content);
    return driver.folder.filePath(name);
  }

  static QString cell(Driver& driver, int row, int column) {
    return driver.find<FigureTable>("estimates")->item(row, column)->text();
  }
};

}  // namespace kvlens::test

QTEST_MAIN(kvlens::test::EstimatesTest)
#include "estimates_test.moc"
