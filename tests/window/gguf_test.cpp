#include <QProcess>
#include <QTreeWidget>

#include "app/compute.h"
#include "core/base/files.h"
#include "tests/window/driver.h"
#include "views/wording.h"

namespace kvlens::test {

class GgufTest : public QObject {
  Q_OBJECT

  static constexpr const char* kSave = R"(
import sys, pathlib
from gguf_models import gguf_parts, write_gguf
from tiny_models import save_tiny_model
file = pathlib.Path(sys.argv[1])
keys, tensors = gguf_parts(save_tiny_model("llama-bytes", file.parents[4] / "tiny"), "llama")
write_gguf(file, "llama", keys | {"general.file_type": 7}, tensors))";

  QTemporaryDir home_;
  QString file_ = home_.filePath(".lmstudio/models/me/tiny/tiny.gguf");

 private slots:
  void initTestCase() {
    QVERIFY(QDir().mkpath(QFileInfo(file_).path()));
    qputenv("PYTHONPATH", KVLENS_SOURCE_DIR "/tests/reference:" + qgetenv("PYTHONPATH"));
    QCOMPARE(
        QProcess::execute(qEnvironmentVariable("KVLENS_PYTHON", "python3"), {"-c", kSave, file_}),
        0);
    for (const char* variable : {"HOME", "HF_HUB_CACHE", "LLAMA_CACHE", "OLLAMA_MODELS"})
      qputenv(variable, home_.path().toUtf8());
  }

  void a_dropped_gguf_loads_with_llama_cpps_presets_and_exports_for_it() {
    Driver driver;
    driver.session.follow_model_with_presets();
    driver.drop(file_);
    QCOMPARE(driver.find<QLineEdit>("model_name")->text(), file_);
    driver.load_model(file_);
    QVERIFY(driver.session.workbench()->has_tensors());
    QCOMPARE(driver.session.subject().model, "tiny (Q8_0)");
    QCOMPARE(driver.session.document().labels(), QStringList({"A · q8_0", "B · q4_0"}));
    QCOMPARE(driver.session.export_choice().engine->name, "llama.cpp");
    const QString script = driver.folder.filePath("serve.sh");
    driver.export_to("llama.cpp", script);
    QVERIFY(text(read_text(script.toStdString())).contains("--model " + file_));
  }

  void presets_that_were_changed_stay() {
    Driver driver;
    driver.session.follow_model_with_presets();
    driver.add_preset("fp8");
    driver.session.open_config(file_.toStdString());
    QVERIFY(driver.settle());
    QCOMPARE(driver.session.document().preset(0).name, "turboquant_4bit_nc");
    QVERIFY(driver.message("news").contains("the figures are for vLLM"));
  }

  void an_edit_that_was_undone_is_no_change() {
    Driver driver;
    driver.session.follow_model_with_presets();
    driver.toggle_layer(7);
    driver.find<QAction>("undo")->trigger();
    driver.session.open_config(file_.toStdString());
    QVERIFY(driver.settle());
    QCOMPARE(driver.session.document().preset(0).name, "q8_0");
  }

  void a_gguf_that_is_cut_short_opens_as_a_config() {
    Driver driver;
    driver.run_with_file("open", driver.saved("part.gguf", read_start(file_.toStdString(), 20000)));
    QCOMPARE(driver.session.shape().name, "part");
    QVERIFY(!driver.session.workbench()->has_weights());
  }

  void a_dropped_config_opens_the_gguf_that_it_names() {
    Driver driver;
    driver.drop(driver.saved("serve.sh", "llama-server -m /models/tiny.gguf -c 96 -ctk q8_0\n"));
    QCOMPARE(driver.session.shape().name, "tiny");
    QCOMPARE(driver.session.deployment().context, 96);
  }

  void a_study_goes_on_only_with_its_own_weights() {
    Driver driver;
    const QString copy = driver.folder.filePath("copy.gguf");
    const QString study = driver.folder.filePath("a.kvstudy");
    QVERIFY(QFile::copy(file_, copy));
    driver.load_model(driver.folder.path());
    driver.run_with_file("save_study", study);
    const auto continues = [&] {
      driver.run_with_file("open", study);
      const Workbench::Shared saved = driver.session.workbench();
      const ModelRequest request = saved->opened().origin.value_or(Origin()).request;
      return request.model == copy.toStdString() &&
             Workbench::open_model(make_compute(DeviceChoice::automatic), request,
                                   ModelOutput::cache)
                 ->continue_from(*saved);
    };
    QVERIFY(continues());
    QCOMPARE(driver.session.shape().gguf, "Q8_0");
    std::string bytes = read_start(copy.toStdString(), QFileInfo(copy).size());
    std::fill(bytes.begin() + std::ssize(bytes) / 2, bytes.end(), '\0');
    write_file(driver.folder.filePath("other").toStdString(), bytes);
    QVERIFY(QFile::remove(copy) && QFile::rename(driver.folder.filePath("other"), copy));
    QVERIFY(!continues());
  }

  void the_dialog_lists_the_models_on_this_disk_that_can_be_read() {
    for (
        const auto& [name, content] :
        {std::pair{
             "models--me--small",
             R"({"model_type": "llama", "num_hidden_layers": 3, "hidden_size": 64, "num_attention_heads": 2})"},
         {"models--me--vision", R"({"model_type": "vit"})"}}) {
      const QDir snapshot(home_.filePath(name) + "/snapshots/main");
      QVERIFY(snapshot.mkpath("."));
      write_file(snapshot.filePath("config.json").toStdString(), content);
    }
    Driver driver;
    driver.find<QAction>("load_model_action")->trigger();
    QVERIFY(driver.settle());
    auto* list = driver.find<QTreeWidget>("local_models");
    const QList<QTreeWidgetItem*> rows = list->findItems("me/", Qt::MatchStartsWith);
    QCOMPARE(rows.size(), 2);
    QCOMPARE(rows[0]->text(3), "config only");
    QCOMPARE(rows[1]->text(1) + ", " + rows[1]->text(2), "LM Studio, Q8_0");
    for (const QTreeWidgetItem* row : {rows[1], rows[0]}) {
      QTest::mouseClick(list->viewport(), Qt::LeftButton, {}, list->visualItemRect(row).center());
      QCOMPARE(driver.find<QLineEdit>("model_name")->text(), row == rows[0] ? "me/small" : file_);
    }
    driver.press("load_config");
    QCOMPARE(driver.session.shape().name, "me/small");
  }
};

}  // namespace kvlens::test

QTEST_MAIN(kvlens::test::GgufTest)
#include "gguf_test.moc"
