// The window's finish: finding and renaming presets, sorting layers, scrolling, the place of
// notices, the order of questions, and what fields and disabled controls say.

#include <QAbstractItemModelTester>
#include <QCompleter>
#include <QFormLayout>
#include <QHeaderView>
#include <QMenu>
#include <QScrollBar>
#include <QSignalSpy>
#include <QTextDocumentFragment>
#include <QToolTip>

#include "app/compute.h"
#include "core/plan/preset/preset_library.h"
#include "core/runtime/codec/codec_options.h"
#include "core/workbench/study/study_file.h"
#include "tests/window/driver.h"

namespace kvlens::test {
namespace {

using Layers = LayerTableModel;

constexpr const char* kSavedStudy = KVLENS_SOURCE_DIR "/tests/formats/study-1.kvstudy";

QStringList column_of(const QAbstractItemModel& model, int column, int role = Qt::DisplayRole) {
  QStringList cells;
  for (int row = 0; row < model.rowCount(); ++row)
    cells << model.index(row, column).data(role).toString();
  return cells;
}

std::vector<double> layer_numbers(Driver& driver, int column) {
  std::vector<double> numbers;
  for (const QString& cell : column_of(*driver.find<QTreeView>("layers")->model(), column))
    numbers.push_back(cell.toDouble());
  return numbers;
}

void click_heading(Driver& driver, int column) {
  QHeaderView* header = driver.find<QTreeView>("layers")->header();
  QTest::mouseClick(header->viewport(), Qt::LeftButton, {},
                    {header->sectionViewportPosition(column) + 15, 5});
}

/// Gives the dialog's refusal, or nothing if it took the name.
QString rename(Driver& driver, const QString& name) {
  driver.find<QPushButton>("rename_preset")->click();
  const QPointer dialog = driver.find<QDialog>("name_dialog");
  driver.find<QLineEdit>("new_name")->setText(name);
  QTest::keyClick(driver.find<QLineEdit>("new_name"), Qt::Key_Return);
  QString refusal = dialog->isVisible() ? driver.message("name_fault") : "";
  if (dialog->isVisible()) dialog->reject();
  QCoreApplication::sendPostedEvents(dialog, QEvent::DeferredDelete);
  return refusal;
}

/// As a mouse does it: only such an event is passed on to a widget's parents.
void turn_wheel_down(QWidget* over, Qt::KeyboardModifiers modifiers = {}) {
  const QPoint place = over->rect().center();
  QWheelEvent event(place, over->mapToGlobal(place), {}, {0, -120}, {}, modifiers,
                    Qt::NoScrollPhase, false);
  QSpontaneKeyEvent::setSpontaneous(&event);
  qApp->notify(over, &event);
}

QString plain(const QString& markup) {
  return QTextDocumentFragment::fromHtml(markup).toPlainText();
}

/// What hovering shows.
QString tooltip_of(QWidget* control) {
  QToolTip::showText({}, "none", control);
  QHelpEvent hover(QEvent::ToolTip, {1, 1}, control->mapToGlobal(QPoint(1, 1)));
  QCoreApplication::sendEvent(control, &hover);
  return QToolTip::text();
}

bool starts_with_reason(const QString& tooltip) {
  static const QRegularExpression sentence(R"(^<p><b>\w\S*( \S+){3,}\.</b>)");
  return sentence.match(tooltip).hasMatch();
}

/// Qt's own parts, such as the arrows of a tab bar, are left out.
bool is_control(const QWidget* widget) {
  if (widget->objectName().startsWith("qt_") || qobject_cast<QTabBar*>(widget->parent()) != nullptr)
    return false;
  return std::ranges::any_of(std::array{"QAbstractButton", "QComboBox", "QAbstractSpinBox",
                                        "QLineEdit", "QPlainTextEdit", "QTreeView", "QListWidget"},
                             [&](const char* type) { return widget->inherits(type); });
}

/// Every disabled control must give a reason, and `expected` must be among them.
void check_reasons(MainWindow& window, const QStringList& expected) {
  QStringList disabled;
  QStringList silent;
  const auto note = [&](const QObject* control, const QString& tooltip) {
    disabled << control->objectName();
    if (!starts_with_reason(tooltip))
      silent << control->metaObject()->className() +
                    (" " + control->objectName() + " " + control->property("text").toString());
  };
  QList<QWidget*> controls = window.findChildren<QWidget*>();
  controls.removeIf(std::not_fn(is_control));  // first, as tooltips are children that come and go
  for (QWidget* control : controls) {
    if (!control->isEnabled()) note(control, tooltip_of(control));
  }
  for (const QMenu* menu : window.findChildren<QMenu*>()) {
    for (const QAction* action : menu->actions()) {
      if (!action->isEnabled() && !action->text().isEmpty() && menu->isEnabled())
        note(action, menu->toolTipsVisible() ? action->toolTip() : "");
    }
  }
  QVERIFY2(silent.isEmpty(), qPrintable(silent.join("; ")));
  for (const QString& name : expected) QVERIFY2(disabled.contains(name), qPrintable(name));
}

}  // namespace

class FinishTest : public QObject {
  Q_OBJECT

 private slots:
  void initTestCase() { QVERIFY(Driver::save_tiny_model(model_)); }

  void the_picker_groups_and_describes_every_built_in() {
    Driver driver;
    auto* picker = driver.find<QComboBox>("preset_picker");
    QCOMPARE(picker->count(), std::ssize(builtin_presets()));
    for (const Preset& builtin : builtin_presets()) {
      QCOMPARE(
          picker->itemData(picker->findText(text(builtin.name)), PresetPicker::kDescriptionRole),
          text(builtin.description));
    }
    QStringList groups = column_of(*picker->model(), 0, PresetPicker::kGroupRole);
    QCOMPARE(groups[picker->findText("fp8")], "vLLM");
    QCOMPARE(groups[picker->findText("q4_0")], "llama.cpp");
    QCOMPARE(groups[picker->findText("kivi2")], "Research methods");
    groups.erase(std::unique(groups.begin(), groups.end()), groups.end());
    QCOMPARE(groups.removeDuplicates(), 0);  // each group is in one piece
  }

  void typing_in_the_picker_searches_names_engines_and_descriptions() {
    Driver driver;
    auto* picker = driver.find<QComboBox>("preset_picker");
    QAbstractItemView* matches = picker->completer()->popup();
    Driver::retype(picker, "LLAMA.cpp q5_1");
    QCOMPARE(column_of(*matches->model(), 0), (QStringList{"q5_1", "q5_1_unrotated"}));
    Driver::retype(picker, "trellis");
    QVERIFY(matches->isVisible());
    QCOMPARE(column_of(*matches->model(), 0), (QStringList{"lens2", "lens3", "lens4"}));
    for (const Qt::Key key : {Qt::Key_Down, Qt::Key_Down, Qt::Key_Return})
      QTest::keyClick(matches, key);
    QVERIFY(driver.settle());
    QCOMPARE(driver.session.document().preset().name, "lens3");

    Driver::retype(picker, "sglang mxfp8");
    QTest::mouseClick(matches->viewport(), Qt::LeftButton, {},
                      matches->visualRect(matches->model()->index(0, 0)).center());
    QVERIFY(driver.settle());
    QCOMPARE(driver.session.document().preset().name, "mxfp8");

    // A whole name means itself, though others contain it.
    Driver::retype(picker, "nvfp4");
    QTest::keyClick(matches, Qt::Key_Return);
    QVERIFY(driver.settle());
    QCOMPARE(driver.session.document().preset().name, "nvfp4");

    driver.enter("preset_picker", "turbo");  // a search that is given up
    QCOMPARE(driver.shown("preset_picker"), "nvfp4");
    driver.enter("preset_picker", "q5_1 unrotated");
    QCOMPARE(driver.session.document().preset().name, "q5_1_unrotated");
    QCOMPARE(driver.message("fault"), "");
  }

  void a_new_name_is_text_and_is_kept_in_the_yaml_and_the_study() {
    const QString name = "<b>4 & 8: #1 %1 “é”";
    Driver driver;
    const Document& document = driver.session.document();
    driver.drop(driver.saved("mine.yaml", "kvlens: 1\n# Why.\nkey: q8_0\n"));
    QCOMPARE(rename(driver, "  " + name + " "), "");
    QCOMPARE(driver.find<QListWidget>("presets")->item(1)->text(), "B · " + name + " (edited)");
    QVERIFY(driver.find<QPlainTextEdit>("preset_yaml")->toPlainText().contains("# Why."));
    driver.find<QAction>("undo")->trigger();
    QCOMPARE(document.preset().name, "mine");
    driver.find<QAction>("redo")->trigger();

    driver.run_with_file("save_preset", driver.folder.filePath("other.yaml"));
    QCOMPARE(text(PresetText::load(driver.folder.filePath("other.yaml")).preset.name), name);
    const QString study = driver.folder.filePath("mine.kvstudy");
    driver.run_with_file("save_study", study);
    Driver later;
    later.run_with_file("open", study);
    QCOMPARE(later.session.document().labels()[1], "B · " + name);
  }

  void a_name_that_cannot_be_used_is_refused_with_the_reason() {
    Driver driver;
    driver.add_preset("q4_0");
    QVERIFY(rename(driver, "  ").contains("needs a name"));
    QVERIFY(rename(driver, "a\tb").contains("one line"));
    QVERIFY(rename(driver, "turboquant_4bit_nc").contains("Another preset is already named"));
    QVERIFY(rename(driver, "FP8").contains("names a built-in preset"));
    QCOMPARE(driver.session.document().labels()[1], "B · q4_0");
    QCOMPARE(rename(driver, "small"), "");
    QCOMPARE(driver.shown("engine"), "each preset's own: llama.cpp");
    QCOMPARE(rename(driver, "q4_0"), "");  // it still has that one's settings
    QCOMPARE(driver.session.document().labels()[1], "B · q4_0");
  }

  void layers_sort_by_numbers_and_keep_their_selection() {
    Driver driver;
    auto* table = driver.find<QTreeView>("layers");
    const QAbstractItemModelTester tester(table->model());
    driver.click_layer(4);
    driver.click_layer(6, Qt::ShiftModifier);
    click_heading(driver, Layers::kLayer);
    QCOMPARE(driver.layer_cell(0, Layers::kLayer), "29");
    QVERIFY(std::ranges::is_sorted(layer_numbers(driver, Layers::kLayer), std::greater()));
    click_heading(driver, Layers::kError);
    QVERIFY(std::ranges::is_sorted(layer_numbers(driver, Layers::kError)));
    QCOMPARE(driver.find<QComboBox>("codec_scope")->itemText(1), "Selected: layers 4-6");
    QCOMPARE(table->currentIndex().siblingAtColumn(0).data(), "6");
    driver.find<QAction>("toggle_layers")->trigger();
    QCOMPARE(driver.ignore_text(), "0, 1, -2, -1, 4-6");

    click_heading(driver, Layers::kBytes);  // "6.00 MiB" is more than "780 KiB"
    driver.enter("context", "4k");
    QVERIFY(driver.layer_cell(0, Layers::kBytes).toString().endsWith("KiB"));
    QCOMPARE(column_of(*table->model(), Layers::kLayer).last(7),
             (QStringList{"0", "1", "4", "5", "6", "28", "29"}));
  }

  void clicks_and_edits_in_a_sorted_table_hit_the_layer_shown() {
    Driver driver;
    Driver::choose(driver.find<QComboBox>("preset_picker"), "fp8");
    QVERIFY(driver.settle());
    for (int click = 0; click < 2; ++click) click_heading(driver, Layers::kError);
    const std::vector<double> order = layer_numbers(driver, Layers::kLayer);
    const int worst = static_cast<int>(order[0]);
    const int third = static_cast<int>(order[2]);
    driver.toggle_layer(0);
    QCOMPARE(driver.ignore_text(), QString::number(worst));
    QCOMPARE(layer_numbers(driver, Layers::kLayer), order);  // nothing jumps while it is measured
    QVERIFY(driver.settle() && !driver.is_ticked(0));

    driver.click_layer(2);
    QCOMPARE(to_int(driver.session.selection().slot), third);
    Driver::choose(driver.find<QComboBox>("codec_scope"), QString("Selected: layer %1").arg(third));
    Driver::choose(driver.find<QComboBox>("named_codec", "key_codec"), "q8_0");
    QVERIFY(driver.settle());
    QVERIFY(std::ranges::is_sorted(layer_numbers(driver, Layers::kError), std::greater()));
    const QModelIndex current = driver.find<QTreeView>("layers")->currentIndex();
    QCOMPARE(driver.layer_cell(current.row(), Layers::kLayer), QString::number(third));
    QCOMPARE(driver.layer_cell(current.row(), Layers::kKey), "q8_0");
  }

  void layers_with_nothing_in_the_sorted_column_come_last() {
    Driver driver;
    driver.drop(driver.saved("hybrid.json", kHybrid));
    for (const int column : {Layers::kKey, Layers::kKey, Layers::kError, Layers::kError}) {
      click_heading(driver, column);
      const QStringList cells = column_of(*driver.find<QTreeView>("layers")->model(), column);
      QVERIFY(!cells.first().isEmpty() && cells.last().isEmpty());
      QVERIFY(std::ranges::is_sorted(cells, {}, &QString::isEmpty));
    }
    driver.toggle_layer(1);
    QCOMPARE(driver.ignore_text(), "7");
  }

  void the_wheel_scrolls_a_tall_page_over_plots_and_fields() {
    Driver driver({1280, 600});
    for (const char* name : {"fp8", "q4_0"}) driver.add_preset(name);
    driver.show_tab("compare");
    const auto* page = qobject_cast<QScrollArea*>(driver.window.tabs().currentWidget());
    QScrollBar* bar = page->verticalScrollBar();
    const auto* map = page->findChild<HeatMap*>("preset_map");
    QWidget* canvas = map->childAt(map->rect().center());
    turn_wheel_down(canvas, Qt::ControlModifier);
    QCOMPARE(bar->value(), 0);
    turn_wheel_down(canvas);
    QVERIFY(bar->value() > 0);

    bar->setValue(0);
    auto* field = page->findChild<QComboBox*>();
    const int chosen = field->currentIndex();
    turn_wheel_down(field);
    QVERIFY(bar->value() > 0);
    QCOMPARE(field->currentIndex(), chosen);
  }

  void notices_do_not_move_the_tab_bar() {
    Driver driver;
    const QTabBar* bar = driver.window.tabs().tabBar();
    const QPoint place = bar->mapToGlobal(QPoint());
    driver.drop(driver.saved("serve.yaml", "model: org/other\nkv-cache-dtype: fp8\n"));
    driver.enter("preset_picker", "q9_9");
    for (const char* name : {"sample_notice", "server_notice", "fault"}) {
      const auto* notice = driver.find<Notice>(name);
      QVERIFY2(notice->isVisible() && notice->mapToGlobal(QPoint()).y() > place.y(), name);
    }
    QCOMPARE(bar->mapToGlobal(QPoint()), place);
  }

  void the_question_about_saving_comes_once_and_before_a_study_is_read() {
    Driver driver;
    driver.toggle_layer(9);
    for (const auto answer : {QMessageBox::Cancel, QMessageBox::Discard}) {
      QSignalSpy opened(&driver.session, &Session::opened);
      QSignalSpy reading(&driver.session.jobs(), &Jobs::progressed);
      bool came_first = false;
      QVERIFY(driver.settle());
      driver.on_next_dialog([&](QWidget* box) {
        came_first = std::ranges::none_of(
            reading, [](const QVariantList& report) { return report[0] == "Reading the study"; });
        qobject_cast<QMessageBox*>(box)->button(answer)->click();
      });
      driver.drop(kSavedStudy);
      QVERIFY(came_first);
      QCOMPARE(opened.size(), answer == QMessageBox::Discard ? 1 : 0);
    }
  }

  void the_question_about_saving_comes_before_a_model_is_looked_for() {
    Driver driver;
    driver.load_model(model_.path());
    driver.show_tab("quality");
    const QString missing = driver.folder.filePath("missing");
    driver.answer(QMessageBox::Cancel);
    driver.load_model(missing);
    QCOMPARE(driver.message("fault"), "");

    const QString study = driver.folder.filePath("first.kvstudy");
    driver.on_next_dialog([&](QWidget* box) {
      driver.answer_with_file(study);
      qobject_cast<QMessageBox*>(box)->button(QMessageBox::Save)->click();
    });
    driver.load_model(model_.path(), "Another text");
    QCOMPARE(read_study(study.toStdString()).capture->tokens, 20);
    QCOMPARE(driver.session.workbench()->capture().tokens, 12);
  }

  void an_edit_made_while_a_study_loads_is_not_lost_unasked() {
    Driver driver;
    driver.session.open_file(kSavedStudy, true);
    driver.toggle_layer(9);
    driver.answer(QMessageBox::Cancel);
    QVERIFY(driver.settle());
    QCOMPARE(driver.ignore_text(), "0, 1, -2, -1, 9");
  }

  void export_opens_on_the_deployments_engine() {
    Driver driver;
    const auto opens_on = [&] {
      driver.find<QAction>("export")->trigger();
      QString engine = driver.find<QComboBox>("export_target", "export_dialog")->currentText();
      driver.find<QDialog>("export_dialog")->reject();
      return engine;
    };
    QCOMPARE(opens_on(), "vLLM");
    Driver::choose(driver.find<QComboBox>("engine"), "SGLang");
    QCOMPARE(opens_on(), "SGLang");
    driver.find<QAction>("undo")->trigger();
    Driver::choose(driver.find<QComboBox>("preset_picker"), "q8_0");
    QCOMPARE(opens_on(), "llama.cpp");
    driver.add_preset("kivi4");  // which has no engine of its own
    QCOMPARE(opens_on(), "llama.cpp");
    driver.drop(
        driver.saved("serve.sh", "python -m sglang.launch_server --kv-cache-dtype fp8_e4m3\n"));
    driver.session.document().activate(1);
    QCOMPARE(opens_on(), "SGLang");
  }

  void codec_options_have_titles_and_keep_their_keys_in_tooltips() {
    Driver driver;
    for (const CodecOption& option : codec_options()) {
      if (option.is_primary) continue;
      auto* field = driver.find<QWidget>(std::string(option.key).c_str(), "key_codec");
      const QString title =
          qobject_cast<QLabel*>(
              qobject_cast<QFormLayout*>(field->parentWidget()->layout())->labelForField(field))
              ->text();
      QVERIFY2(title[0].isUpper() && !title.contains('_'), qPrintable(title));
      QVERIFY(plain(field->toolTip()).endsWith("YAML key: " + text(option.key)));
      QVERIFY2(!tooltip_of(field).section("</b>", 0, 0).contains(" '"), qPrintable(title));
    }
    QCOMPARE(driver.find<QComboBox>("observer", "key_codec")->itemText(2), "Lowest MSE");
    QVERIFY(
        plain(tooltip_of(driver.find<QWidget>("token_group", "key_codec")))
            .startsWith("This option needs scale “Min-max (KIVI, quanto)” or “KVTuner min-max”"));
  }

  void disabled_controls_say_why_with_nothing_open_and_on_the_sample() {
    Driver driver;
    Session empty(make_compute(DeviceChoice::cpu), first_presets());
    MainWindow bare(empty);
    check_reasons(bare, {"export", "undo", "engine", "ignore", "load_model"});

    for (const char* tab : {"compare", "scales"}) driver.show_tab(tab);
    driver.find<QLineEdit>("model_token_ids")->setText("ids.json");
    check_reasons(driver.window, {"remove_preset", "calibrate", "sign_seed", "redo", "model_text"});
    for (const char* name : {"fp8", "lens4", "none"}) driver.add_preset(name);
    check_reasons(driver.window, {"add_preset", "copy_preset", "more_stages", "bits", "scale"});
    QVERIFY(!starts_with_reason(tooltip_of(driver.find<QWidget>("remove_preset"))));
    QVERIFY(!starts_with_reason(driver.find<QAction>("undo")->toolTip()));

    driver.find<QTreeView>("layers")->clearSelection();
    Driver::choose(driver.find<QComboBox>("codec_scope"), "No layer is selected");
    check_reasons(driver.window, {"named_codec", "query_type"});
    QVERIFY(tooltip_of(driver.find<QWidget>("bits")).contains("No layer is selected."));
    driver.session.document().activate(2);
    driver.open_export("vLLM");
    check_reasons(driver.window, {"write_export"});
  }

  void disabled_controls_say_why_on_a_study_a_config_and_a_running_model() {
    Driver driver;
    driver.drop(kSavedStudy);
    for (const char* tab : {"quality", "tune"}) driver.show_tab(tab);
    check_reasons(driver.window, {"start_tuning"});

    driver.drop(driver.saved("hybrid.json", kHybrid));
    check_reasons(driver.window, {"save_capture", "show_error"});
    const auto* metrics =
        driver.window.findChild<SelectionBar*>()->findChildren<QComboBox*>().last();
    QCOMPARE(metrics->itemData(static_cast<int>(Metric::output_nmse), Qt::ToolTipRole),
             "Attention metrics need a capture with queries.");
    QVERIFY(driver.window.tabs()
                .tabToolTip(ResultTabs::index_of("error"))
                .startsWith("Only the model's config is open."));

    driver.load_model(model_.path(),
                      "A text that is long enough for the tuner to search on, twice over.");
    driver.show_tab("tune");
    driver.find<QPushButton>("start_tuning")->click();
    QTRY_VERIFY(!driver.find<QPushButton>("start_tuning")->isEnabled());
    check_reasons(driver.window, {"start_tuning", "use_tuned"});
  }

 private:
  QTemporaryDir model_;
};

}  // namespace kvlens::test

QTEST_MAIN(kvlens::test::FinishTest)
#include "finish_test.moc"
