#include "tests/window/driver.h"
#include "views/wording.h"

namespace kvlens::test {

class SplitTest : public QObject {
  Q_OBJECT

  static void load(Driver& driver, const QString& model) {
    driver.load_model(model, text(sample_text().substr(0, 600)));
    driver.enter("context", "128");
  }

  static void split(Driver& driver, const QString& kind, const QString& file,
                    const QString& place = "This machine, one part on each GPU") {
    driver.find<QAction>("split_job")->trigger();
    Driver::choose(driver.find<QComboBox>("split_kind"), kind);
    Driver::choose(driver.find<QComboBox>("split_place"), place);
    driver.find<QSpinBox>("split_parts")->setValue(2);
    driver.answer_with_file(file);
    driver.find<QPushButton>("start_split")->click();
    QVERIFY(driver.settle());
  }

  static void discard_for_the_result(Driver& driver) {
    driver.session.set_load_guard([](Session::Replaces, const auto& proceed) { proceed(true); });
  }

  QTemporaryDir model_;

 private slots:
  void initTestCase() { QVERIFY(Driver::save_tiny_model(model_)); }

  void a_split_kl_opens_as_a_study_with_the_windows_own_figure() {
    Driver driver;
    QVERIFY(!driver.find<QAction>("split_job")->isEnabled());
    load(driver, model_.path());
    driver.show_tab("quality");
    const auto kl = [](Driver& of) {
      return of.session.workbench()->quality_of(of.session.plan(), 128)->kl_mean;
    };
    const double unsplit = kl(driver);
    driver.show_tab("error");
    discard_for_the_result(driver);
    const QString file = driver.folder.filePath("all.kvstudy");
    split(driver, "KL divergence and perplexity", file);
    QCOMPARE(driver.message("fault"), "");
    QCOMPARE(driver.window.studies().file(), file);
    QCOMPARE(driver.session.view(), "quality");
    QCOMPARE(kl(driver), unsplit);

    Driver other;
    other.drop(driver.folder.filePath("all.parts/2.kvpart"));
    QVERIFY(other.message("fault").contains("part 1 is missing"));
    other.drop(driver.folder.filePath("all.parts"));
    QCOMPARE(kl(other), unsplit);
  }

  void the_other_jobs_reach_their_tabs() {
    Driver driver;
    load(driver, model_.path());
    discard_for_the_result(driver);
    driver.add_preset("fp8_head");
    split(driver, "Each head's share of the KL", driver.folder.filePath("heads.kvstudy"));
    QVERIFY(driver.session.errors(1)->has_kl());
    QCOMPARE(driver.session.view(), "error");

    // A study knows its model, so the next job needs no load.
    driver.find<QSpinBox>("split_prompts")->setValue(3);
    driver.find<QSpinBox>("split_reply_tokens")->setValue(4);
    split(driver, "Replies", driver.folder.filePath("replies.kvstudy"));
    QCOMPARE(driver.session.workbench()->latest_replies()->result.prompts.size(), 3);

    driver.session.document().activate(1);
    split(driver, "A calibration of the active preset", driver.folder.filePath("fit.kvstudy"));
    QCOMPARE(driver.message("fault"), "");
    QCOMPARE(driver.session.document().preset().calibrations.size(), 2);
  }

  void a_machine_without_slurm_says_so() {
    Driver driver;
    load(driver, model_.path());
    const QByteArray path = qgetenv("PATH");
    qputenv("PATH", driver.folder.path().toUtf8());
    split(driver, "The needle test", driver.folder.filePath("all.kvstudy"),
          "Slurm, as a job array");
    qputenv("PATH", path);
    QVERIFY(driver.message("fault").contains("a machine of the Slurm cluster"));
  }
};

}  // namespace kvlens::test

QTEST_MAIN(kvlens::test::SplitTest)
#include "split_test.moc"
