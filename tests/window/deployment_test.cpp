// The deployment bar, what it drives, and the Serving tab.

#include <QCheckBox>
#include <QInputDialog>
#include <QLineEdit>

#include "app/window/start_up.h"
#include "core/base/files.h"
#include "tests/window/driver.h"

namespace kvlens::test {

class DeploymentTest : public QObject {
  Q_OBJECT

 private slots:
  void it_starts_with_the_defaults_of_the_command_line() {
    Driver driver;
    QVERIFY(driver.session.choice() == DeploymentChoice());
    QCOMPARE(driver.shown("engine"), "each preset's own: vLLM");
    QCOMPARE(driver.shown("gpus") + " " + driver.shown("gpu"), "1 × NVIDIA H100 SXM 80 GB");
    QCOMPARE(driver.shown("sequences") + " of " + driver.shown("context"),
             "1 sequence of 8k tokens");
    // 30 layers × 3 KV heads × 64 channels × keys and values × 2 bytes × 8,192 tokens
    QVERIFY(driver.label("cache_size").endsWith("(bf16: 180 MiB)"));
    QVERIFY(driver.label("size_status").contains("instead of 180 MiB at 8k tokens"));
    QCOMPARE(driver.layer_cell(0, LayerTableModel::kBytes), "6.00 MiB");
    QVERIFY(driver.label("head_figures").contains("simulated for vLLM"));
  }

  void a_config_alone_opens_on_serving_and_gives_layers_and_export() {
    Driver driver;
    driver.run_with_file("open", driver.saved("hybrid.json", kHybrid));
    QVERIFY(driver.settle());
    QCOMPARE(driver.session.view(), "serving");
    QVERIFY(driver.message("sample_notice").startsWith("Only the config of hybrid"));
    QVERIFY(!driver.window.tabs().isTabEnabled(ResultTabs::index_of("error")));
    QVERIFY(!driver.find<QAction>("save_capture")->isEnabled());
    QCOMPARE(driver.ignore_text(), "");  // vLLM skips no layers of a hybrid
    constexpr int kRow = 3;              // a row of recurrent layers comes before each cache
    QCOMPARE(driver.layer_cell(kRow, LayerTableModel::kLayer), "7");
    QCOMPARE(driver.layer_cell(kRow, LayerTableModel::kError), "32k");

    const Chart& memory = driver.find<Plot>("estimated_memory")->chart();
    const double quantized = memory.series[1].y.back();
    QVERIFY(quantized < memory.series[0].y.back());
    driver.toggle_layer(kRow);
    QVERIFY(driver.settle());
    QCOMPARE(driver.ignore_text(), "7");
    QVERIFY(memory.series[1].y.back() > quantized);

    Driver::choose(driver.find<QComboBox>("context"), "1k tokens");
    QVERIFY(driver.settle());
    QCOMPARE(driver.layer_cell(kRow, LayerTableModel::kBytes), "2.00 MiB");
    const QString file = driver.folder.filePath("serve.yaml");
    driver.export_to("vLLM", file);
    const QString written = text(read_text(file.toStdString()));
    QVERIFY(written.contains("skip-layers: [7]\n") && written.contains("max-model-len: 1024\n"));

    driver.session.open_sample();
    QVERIFY(driver.settle());
    driver.show_tab("error");
    QVERIFY(!driver.find<HeatMap>("error_map")->map().values.empty());
  }

  void typed_sizes_give_what_fits() {
    Driver driver;
    Driver::choose(driver.find<QComboBox>("preset_picker"), "fp8");
    Driver::choose(driver.find<QComboBox>("engine"), "no engine: the codecs alone");
    driver.enter("gpu", "2 GB");
    driver.enter("context", "4k");
    driver.enter("sequences", "16");
    set_detail(driver, "weights_gib", "1");
    set_detail(driver, "memory_utilization", "1");
    QCOMPARE(driver.shown("gpu"), "GPU with 2 GiB");
    QCOMPARE(driver.find<QPushButton>("deployment_details")->text(), "Weights 1.00 GiB ▾");
    // 1 GiB is left, and a token takes 11,520 bytes in FP8.
    QCOMPARE(driver.label("cache_size"), "KV cache <b>720 MiB</b> (bf16: 1.41 GiB)");
    QCOMPARE(driver.label("sequences_that_fit"), "Sequences that fit <b>≈ 22</b> (bf16: 11)");
    QCOMPARE(driver.label("longest_context"), "Longest context <b>≈ 5,825</b> (bf16: 2,912)");
    driver.show_tab("serving");
    QVERIFY(driver.window.tabs().is_current());
    QCOMPARE(driver.find<FigureTable>("capacities")->item(1, 2)->text(), "≈ 22");
    driver.enter("sequences", "23");
    QCOMPARE(sign(driver), "The cache does not fit");
    driver.find<QAction>("undo")->trigger();
    QVERIFY(driver.settle());
    QCOMPARE(driver.shown("sequences"), "16 sequences");
    QVERIFY(sign(driver) != "The cache does not fit");
  }

  void each_spelling_of_a_size_is_read_and_a_bad_one_changes_nothing() {
    Driver driver;
    for (const char* typed : {"2k", "2048", "2,048 tokens", " 2K "}) {
      driver.enter("context", "100");
      driver.enter("context", typed);
      QCOMPARE(driver.session.deployment().context, 2048);
    }
    for (const char* typed : {"0", "-1", "long", "1.5", "99999999999999999999"}) {
      driver.enter("context", typed);
      QVERIFY2(driver.message("fault").startsWith("The context must be"), typed);
      QCOMPARE(driver.shown("context"), "2k tokens");
    }
    driver.enter("context", "");
    QCOMPARE(driver.shown("context"), "8k tokens");
    QCOMPARE(driver.message("fault"), "");
    for (const char* typed : {"24", "24 GB", "24GiB"}) {
      driver.enter("gpu", "4090");
      QCOMPARE(driver.session.deployment().gpu.name, load_gpu_profile("rtx4090").name);
      driver.enter("gpu", typed);
      QVERIFY(driver.session.deployment().gpu == gpu_with_memory(int64_t{24} << 30));
    }
    driver.enter("gpu", "abacus");
    QVERIFY(driver.message("fault").contains("no such built-in GPU"));
    QCOMPARE(driver.shown("gpu"), "GPU with 24 GiB");
  }

  void mla_is_named_and_is_offered_the_gpus_that_it_needs() {
    Driver driver;
    Driver::choose(driver.find<QComboBox>("preset_picker"), "none");
    driver.drop(driver.saved("config.json", kMla));
    QVERIFY(driver.settle());
    QCOMPARE(driver.find<QGroupBox>("value_codec")->title(), "RoPE key");
    QCOMPARE(sign(driver), "The weights do not fit");
    QVERIFY(driver.message("estimate_remarks").contains("do not fit"));
    QTest::mouseClick(driver.find<QPushButton>("more_gpus"), Qt::LeftButton);
    driver.enter("sequences", "8");
    driver.enter("context", "32k");
    QCOMPARE(driver.shown("gpus"), "16 ×");
    QVERIFY(driver.label("cache_size").contains("<b>17.2 GiB"));
    driver.find<QCheckBox>("mtp")->click();
    QVERIFY(driver.settle());
    QVERIFY(driver.label("cache_size").contains("<b>17.4 GiB"));
    driver.enter("gpus", "3");
    QVERIFY(driver.label("capacity_problem").contains("cannot be split evenly over 3 GPUs"));
  }

  void the_sign_says_when_the_engine_wastes_a_saving_or_cannot_serve() {
    Driver driver;
    driver.drop(driver.saved("config.json", kGemma));
    QVERIFY(driver.settle());
    driver.enter("preset_picker", "int4_per_token_head");
    driver.enter("context", "32k");
    QVERIFY(!sign(driver).contains("vLLM"));
    driver.drop(driver.saved("serve.yaml",
                             "kv-cache-dtype: int4_per_token_head\n"
                             "kv-cache-dtype-skip-layers: [5]\n"));
    QVERIFY(driver.settle());
    QCOMPARE(sign(driver), "vLLM saves nothing, not 67%");
    QVERIFY(driver.label("cache_size").contains("<b>3.00 GiB"));
    QTest::mouseClick(driver.find<QPushButton>("serving_sign"), Qt::LeftButton);
    QVERIFY(driver.find<QLabel>("serving_notes")->isVisible());
    QTest::keyClick(QApplication::activePopupWidget(), Qt::Key_Escape);

    Driver::choose(driver.find<QComboBox>("engine"), "llama.cpp");
    QVERIFY(driver.settle());
    QCOMPARE(sign(driver), "llama.cpp cannot serve this plan");
    QCOMPARE(driver.find<QComboBox>("export_target", "export_panel")->currentText(), "llama.cpp");
    Driver::choose(driver.find<QComboBox>("export_target", "export_panel"), "SGLang");
    QCOMPARE(driver.shown("engine"), "SGLang");
  }

  void an_export_that_restores_the_saving_shows_in_the_bar() {
    Driver driver;
    driver.drop(driver.saved("config.json", kGemma));
    QVERIFY(driver.settle());
    const QString file = driver.saved("serve.sh",
                                      "vllm serve org/gemma --kv-cache-dtype int4_per_token_head "
                                      "--kv-cache-dtype-skip-layers 5\n");
    driver.drop(file);
    QVERIFY(sign(driver).startsWith("vLLM saves nothing"));
    driver.export_to("vLLM", file);
    QVERIFY(driver.message("news").startsWith("Exported"));
    QVERIFY(sign(driver).startsWith("Notes"));
  }

  void a_servers_config_fills_it_in_as_one_step() {
    Driver driver;
    driver.enter("context", "1k");
    driver.enter("sequences", "3");
    driver.drop(driver.saved("compose.yaml", kCompose));
    QVERIFY(driver.settle());
    QCOMPARE(driver.shown("context") + ", " + driver.shown("gpus"), "4k tokens, 3 ×");
    QCOMPARE(driver.shown("sequences"), "3 sequences");  // which it does not state
    QVERIFY(driver.message("server_notice")
                .startsWith("compose.yaml serves org/other with 3 GPUs and a context of 4k"));
    QVERIFY(driver.message("server_notice").contains("The figures are for HuggingFaceTB/Smol"));
    driver.find<QAction>("undo")->trigger();
    QCOMPARE(driver.session.document().count(), 1);
    QCOMPARE(driver.shown("context") + ", " + driver.shown("gpus"), "1k tokens, 1 ×");
    driver.find<QAction>("redo")->trigger();
    driver.find<QPushButton>("forget_server")->click();
    QCOMPARE(driver.shown("context"), "8k tokens");
  }

  void flags_win_over_a_named_config_and_that_over_the_study() {
    Driver driver;
    driver.enter("context", "1k");
    driver.enter("sequences", "5");
    const QString study = driver.folder.filePath("a.kvstudy");
    driver.run_with_file("save_study", study);
    apply_once_open(driver.window, driver.session,
                    {PresetText::load(driver.saved("compose.yaml", kCompose))},
                    {.sizes = {.gpus = 9}});
    driver.drop(study);
    QCOMPARE(driver.session.document().count(), 2);
    QCOMPARE(
        driver.shown("gpus") + ", " + driver.shown("context") + ", " + driver.shown("sequences"),
        "9 ×, 4k tokens, 5 sequences");
    QVERIFY(driver.message("server_notice").startsWith("compose.yaml serves"));
  }

  void one_of_several_servers_is_asked_for() {
    Driver driver;
    driver.drop(driver.saved("compose.yaml", std::string(kCompose) + R"(  small:
    image: vllm/vllm-openai
    command: org/small --kv-cache-dtype fp8_e5m2 --max-model-len 512
)"));
    auto* question = driver.find<QInputDialog>("server_question");
    QCOMPARE(question->comboBoxItems(), (QStringList{"llm", "small"}));
    question->setTextValue("small");
    question->accept();
    QVERIFY(driver.settle());
    QCOMPARE(driver.shown("context"), "512 tokens");
    QCOMPARE(driver.layer_cell(0, LayerTableModel::kKey), "fp8_e5m2");
  }

  void what_does_not_suit_the_next_model_is_reset_and_named() {
    Driver driver;
    driver.drop(driver.saved("config.json", kMla));
    QVERIFY(driver.settle());
    driver.enter("context", "64k");
    driver.enter("gpus", "8");
    driver.enter("sequences", "4");
    set_detail(driver, "weights_gib", "300");
    driver.find<QCheckBox>("mtp")->click();
    driver.session.open_sample();
    QVERIFY(driver.settle());
    QVERIFY(driver.session.choice() == DeploymentChoice{.sizes = {.batch = 4}});
    for (const char* part : {"300 GiB", "64k tokens", "split over 8", "Multi-token"})
      QVERIFY2(driver.message("news").contains(part), part);
  }

  void it_is_saved_in_the_study_and_a_change_marks_that() {
    Driver first;
    QVERIFY(!first.window.studies().is_modified());
    first.enter("gpu", "12");
    QVERIFY(first.window.studies().is_modified());
    Driver::choose(first.find<QComboBox>("engine"), "SGLang");
    Driver::retype(first.find<QComboBox>("context"), "2k");  // and not yet entered
    const QString file = first.folder.filePath("a.kvstudy");
    first.run_with_file("save_study", file);
    QVERIFY(!first.window.studies().is_modified());

    Driver second;
    second.drop(file);
    QVERIFY(second.settle());
    QVERIFY(second.session.choice() == first.session.choice());
    QCOMPARE(second.shown("engine") + ", " + second.shown("gpu") + ", " + second.shown("context"),
             "SGLang, GPU with 12 GiB, 2k tokens");
    second.enter("sequences", "2");
    QVERIFY(second.window.studies().is_modified());
    second.find<QAction>("undo")->trigger();
    QVERIFY(!second.window.studies().is_modified());
  }

  void a_profile_that_lacks_a_rate_gives_no_time() {
    Driver driver;
    driver.add_preset("fp8_attention");
    Driver::choose(driver.find<QComboBox>("engine"), "no engine: the codecs alone");
    driver.show_tab("serving");
    const auto open_profile = [&](const char* name, const char* content) {
      driver.answer_with_file(driver.saved(name, content));
      Driver::choose(driver.find<QComboBox>("gpu"), "A profile from a file…");
      return driver.settle();
    };
    QVERIFY(open_profile("bad.yaml", "kvlens_gpu: 1\n"));
    QVERIFY(driver.message("fault").contains("memory_gib is missing"));
    QCOMPARE(driver.shown("gpu"), "NVIDIA H100 SXM 80 GB");
    QVERIFY(open_profile("mine.yaml", kProfile));
    QCOMPARE(driver.shown("gpu"), "mine");
    QVERIFY((driver.message("estimate_remarks") + driver.label("estimate_notes"))
                .contains("mine has no tensor-core throughput for fp8"));
    const auto* speeds = driver.find<FigureTable>("speeds");
    QVERIFY(speeds->item(1, 2)->text().startsWith("≈"));
    QCOMPARE(speeds->item(2, 2)->text(), "–");
  }

  void latency_says_whose_kernels_it_times_and_leads_to_serving() {
    Driver driver;
    driver.show_tab("latency");
    QVERIFY(driver.message("latency_scope").contains("KV Lens's own kernels"));
    QTest::mouseClick(driver.find<QPushButton>("", "latency_scope"), Qt::LeftButton);
    QCOMPARE(driver.session.view(), "serving");
  }

 private:
  static constexpr const char* kMla = R"({"model_type": "deepseek_v3", "vocab_size": 129280,
      "num_hidden_layers": 61, "hidden_size": 7168, "num_attention_heads": 128,
      "n_routed_experts": 256, "moe_intermediate_size": 2048, "max_position_embeddings": 163840,
      "num_nextn_predict_layers": 1, "quantization_config": {"quant_method": "fp8"}})";
  static constexpr const char* kGemma = R"({"model_type": "gemma3_text", "vocab_size": 262208,
      "num_hidden_layers": 62, "hidden_size": 5376, "intermediate_size": 21504, "head_dim": 128,
      "num_attention_heads": 32, "num_key_value_heads": 16, "sliding_window": 1024,
      "max_position_embeddings": 131072})";
  static constexpr const char* kProfile =
      "{kvlens_gpu: 1, memory_gib: 8, bandwidth_gb_per_s: 100, matrix_tops: {bf16: 50}, "
      "vector_tops: 5}";
  static constexpr const char* kCompose = R"(services:
  llm:
    image: vllm/vllm-openai
    command: org/other --kv-cache-dtype fp8 --max-model-len 4096 --tensor-parallel-size 3
)";

  static QString sign(Driver& driver) { return driver.find<QPushButton>("serving_sign")->text(); }

  static void set_detail(Driver& driver, const char* field, const QString& value) {
    QTest::mouseClick(driver.find<QPushButton>("deployment_details"), Qt::LeftButton);
    QVERIFY(driver.find<QWidget>(field)->isVisible());
    driver.enter(field, value);
    QTest::keyClick(QApplication::activePopupWidget(), Qt::Key_Escape);
  }
};

}  // namespace kvlens::test

QTEST_MAIN(kvlens::test::DeploymentTest)
#include "deployment_test.moc"
