#include <QProcess>
#include <QTextBlock>
#include <QTreeWidget>

#include "core/base/files.h"
#include "tests/window/driver.h"
#include "views/results/token_text.h"
#include "views/wording.h"

namespace kvlens::test {

/// From a model and a file of chats to a config, with nothing done outside the window.
class AdviceTest : public QObject {
  Q_OBJECT

  static constexpr const char* kSave = R"(
import sys, pathlib
from chat_corpus import save_chat_template, short_chats, write_lines
from gguf_models import gguf_parts, write_gguf
from tiny_models import save_byte_tokenizer, save_tiny_model
home = pathlib.Path(sys.argv[1])
model = save_tiny_model("llama-bytes", home / "model", changes={"head_dim": 64})
save_byte_tokenizer(model)
save_chat_template(model)
write_lines(home / "chats.jsonl", short_chats(60))
write_gguf(home / "tiny.gguf", "llama", *gguf_parts(model, "llama")))";

  void load_with_chats(Driver& driver) const {
    driver.drop(home_.filePath("model"));
    driver.drop(home_.filePath("chats.jsonl"));
    QVERIFY(driver.label("model_files").startsWith("From chats.jsonl."));
    driver.find<QSpinBox>("model_tokens")->setValue(500);
    driver.press("load_model");
  }

  static void get_advice(Driver& driver) {
    driver.enter("advice_tokens", "512");
    driver.press("get_advice");
  }

  static QString points(Driver& driver) {
    QStringList all;
    for (const QLabel* point : driver.window.findChildren<QLabel*>("advice_point"))
      all << point->text();
    return all.join(' ');
  }

  QTemporaryDir home_;

 private slots:
  void initTestCase() {
    qputenv("PYTHONPATH", KVLENS_SOURCE_DIR "/tests/reference:" + qgetenv("PYTHONPATH"));
    QCOMPARE(QProcess::execute(qEnvironmentVariable("KVLENS_PYTHON", "python3"),
                               {"-c", kSave, home_.path()}),
             0);
  }

  void chats_and_a_goal_lead_to_a_config_a_report_and_a_study() {
    Driver driver;
    load_with_chats(driver);
    QCOMPARE(driver.session.view(), "advice");
    QVERIFY(driver.label("advice_headline").contains("plans that vLLM can serve have the room"));
    QVERIFY(driver.message("advice_text_notice").isEmpty());
    get_advice(driver);
    const QString headline = driver.label("advice_headline");
    QVERIFY2(headline.startsWith("Serve "), qPrintable(headline));
    QVERIFY(points(driver).contains("4-bit weights"));
    QVERIFY(!driver.find<QPushButton>("get_advice")->isEnabled());

    const QString config = driver.folder.filePath("serve.yaml");
    driver.answer_with_file(config);
    driver.press("write_advised_config");
    const Answer<AdviceRequest> advice = driver.session.workbench()->latest_advice();
    const Candidate& best = advice->candidates[advice->recommended.value()];
    const Preset written = load_preset(config.toStdString(), driver.session.shape()).preset;
    QVERIFY(resolved(written, driver.session.shape(), advice->question.deployment())
                .plan.acts_like(best.plan));

    QVERIFY(points(driver).contains("With KV Lens's plugin"));
    QVERIFY(advice->plugin_gains());
    const QString with_plugin = driver.folder.filePath("plugin.yaml");
    driver.answer_with_file(with_plugin);
    driver.press("write_plugin_config");
    const Preset offered = load_preset(with_plugin.toStdString(), driver.session.shape()).preset;
    QVERIFY(resolve(offered, driver.session.shape()).acts_like(advice->plugin.value().plan));

    const QString report = driver.folder.filePath("report.html");
    driver.answer_with_file(report);
    driver.press("report_advice");
    QVERIFY(text(read_text(report.toStdString())).contains("</h1>\n<h2>" + headline));

    const QString study = driver.folder.filePath("advice.kvstudy");
    driver.run_with_file("save_study", study);
    Driver other;
    other.drop(study);
    QCOMPARE(other.session.view(), "advice");
    QCOMPARE(other.label("advice_headline"), headline);
    QCOMPARE(points(other), points(driver));

    driver.press("compare_advised");
    QCOMPARE(driver.session.view(), "compare");
    QCOMPARE(driver.session.document().preset().name, best.preset.name);
    driver.show_tab("advice");
    QCOMPARE(driver.label("advice_headline"), headline);
  }

  void another_goal_shows_its_estimates_and_never_the_old_advice() {
    Driver driver;
    load_with_chats(driver);
    get_advice(driver);
    driver.enter("advice_capacity", "30");
    QVERIFY(driver.label("advice_headline").startsWith("None of "));
    QVERIFY(!driver.find<QPushButton>("write_advised_config")->isVisible());
    driver.press("get_advice");
    QCOMPARE(driver.label("advice_headline"), "Nothing that vLLM can serve meets this goal.");
    QVERIFY(!driver.find<QPushButton>("write_advised_config")->isEnabled());
    DeploymentChoice codecs_alone;
    codecs_alone.engine = nullptr;
    driver.session.choose_deployment(codecs_alone, "No engine");
    QVERIFY(driver.settle());
    QVERIFY(driver.message("advice_problem").startsWith("Advice is for one engine"));
  }

  void today_stays_the_same_preset_as_others_come_and_go() {
    Driver driver;
    Document& document = driver.session.document();
    driver.show_tab("advice");
    driver.add_preset("fp8");
    driver.add_preset("fp8_head");
    Driver::choose(driver.find<QComboBox>("advice_today"), "B · fp8");
    document.activate(0);
    document.remove();
    QCOMPARE(driver.shown("advice_today"), "A · fp8");
    document.history().undo();
    QCOMPARE(driver.shown("advice_today"), "B · fp8");
    document.activate(1);
    document.remove();
    QCOMPARE(driver.shown("advice_today"), "An unquantized cache");
  }

  void an_imported_config_is_what_runs_today_and_is_edited_in_place() {
    Driver driver;
    load_with_chats(driver);
    const QString config =
        driver.saved("serve.yaml", "port: 8001\nmax-model-len: 512\nkv-cache-dtype: fp8\n");
    driver.drop(config);
    QVERIFY2(driver.shown("advice_today").startsWith("B · serve"),
             qPrintable(driver.shown("advice_today")));
    driver.enter("advice_capacity", "1.5");
    get_advice(driver);
    QVERIFY(points(driver).contains("Today's is "));
    const QString copy = driver.folder.filePath("new.yaml");
    driver.answer_with_file(copy);
    driver.press("write_advised_config");
    QVERIFY(text(read_text(copy.toStdString())).contains("port: 8001\n"));

    driver.answer_with_file(config);
    driver.press("write_advised_config");
    const auto still_has_fp8 = [&] {
      return text(read_text(config.toStdString())).contains(": fp8\n");
    };
    QVERIFY(driver.find<QPlainTextEdit>("asked_diff")
                ->toPlainText()
                .contains("-kv-cache-dtype: fp8\n"));
    QVERIFY(still_has_fp8());
    driver.press("apply_asked_diff");
    QVERIFY(!still_has_fp8());
  }

  void a_gguf_is_asked_what_fits() {
    Driver driver;
    driver.session.follow_model_with_presets();
    driver.drop(home_.filePath("tiny.gguf"));
    driver.press("load_model");
    QCOMPARE(driver.shown("advice_goal"), "Fit the deployment's sequences and context");
    QVERIFY(!driver.message("advice_text_notice").isEmpty());
    DeploymentChoice small;
    small.vram_bytes = 20 << 20;
    small.weight_bytes = (18 << 20) - driver.session.shape().context * 3000;
    driver.session.choose_deployment(small, "A small GPU");
    get_advice(driver);
    QCOMPARE(driver.label("advice_headline"), "Serve q8_0, a stock setting of llama.cpp.");
    QVERIFY(points(driver).contains("a context of up to "));
    const QString script = driver.folder.filePath("serve.sh");
    driver.answer_with_file(script);
    driver.press("write_advised_config");
    QVERIFY(text(read_text(script.toStdString())).contains("--cache-type-k q8_0"));
  }

  void replies_stand_side_by_side_with_the_first_difference_marked() {
    Driver driver;
    load_with_chats(driver);
    driver.show_tab("replies");
    driver.enter("reply_prompts", "5");
    driver.enter("reply_tokens", "1k");
    QCOMPARE(driver.find<QSpinBox>("reply_tokens")->value(), 1024);
    driver.enter("reply_tokens", "24");
    driver.press("run_replies");
    QCOMPARE(driver.find<QTreeWidget>("reply_list")->topLevelItemCount(), 5);
    const auto marks = [](const QTextEdit* box) {
      int count = 0;
      for (QTextBlock block = box->document()->begin(); block.isValid(); block = block.next()) {
        for (const QTextLayout::FormatRange& part : block.textFormats())
          count += part.format.fontWeight() == QFont::Bold ? 1 : 0;
      }
      return count;
    };
    const QList<QTextEdit*> panes = driver.window.findChildren<QTextEdit*>("reply_text");
    QCOMPARE(marks(panes[0]), 0);
    QCOMPARE(marks(panes[1]), 1);
    QVERIFY(panes[1]->isVisible() && !panes[2]->isVisible());

    const QString study = driver.folder.filePath("replies.kvstudy");
    driver.run_with_file("save_study", study);
    Driver other;
    other.drop(study);
    QCOMPARE(other.window.findChildren<QTextEdit*>("reply_text")[1]->toHtml(), panes[1]->toHtml());
    driver.toggle_layer(3);
    QVERIFY(driver.settle());
    QVERIFY(driver.message("replies_warnings").startsWith("These replies are outdated"));
  }

  void the_worst_passage_is_one_click_away() {
    Driver driver;
    load_with_chats(driver);
    driver.show_tab("quality");
    QVERIFY(driver.label("quality_notes").contains("the assistant's "));
    const SharedQuality quality = driver.session.workbench()->quality_of(driver.session.plan());
    const int64_t worst = std::ranges::find(quality->predictions.kl, quality->kl_max) -
                          quality->predictions.kl.begin();
    driver.press("next_worst_passage");
    const Baseline& baseline = *quality->baseline;
    QCOMPARE(driver.find<TokenText>("token_text")->textCursor().selectedText(),
             text(baseline.bytes_of(baseline.ids[worst + 1])));
    QCOMPARE(driver.find<FigureTable>("kl_by_document")->rowCount(), quality->documents);
  }

  void a_dropped_text_file_is_a_corpus_unless_it_is_a_servers_command() {
    Driver driver;
    driver.drop(driver.saved("run.txt", "vllm serve owner/model --kv-cache-dtype fp8_e5m2\n"));
    QCOMPARE(driver.session.document().count(), 2);
    driver.drop(driver.saved("notes.txt", "Some plain words.\n"));
    QCOMPARE(driver.find<QPlainTextEdit>("model_text")->toPlainText(), "Some plain words.\n");
    QVERIFY(driver.find<QPlainTextEdit>("model_text")->isVisible());
  }
};

}  // namespace kvlens::test

QTEST_MAIN(kvlens::test::AdviceTest)
#include "advice_test.moc"
