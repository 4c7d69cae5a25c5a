#include "views/panels/yaml_editor.h"

#include "core/base/text.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/plan/preset/yaml_patch.h"
#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kPauseMilliseconds = 300;

}  // namespace

YamlEditor::YamlEditor() {
  auto* column = new QVBoxLayout(this);
  column->setContentsMargins(0, 0, 0, 0);
  column->addWidget(text_, 1);
  column->addWidget(hidden_tail_note_);
  column->addWidget(error_notice_);
  hidden_tail_note_->setForegroundRole(QPalette::PlaceholderText);
  hidden_tail_note_->hide();
  text_->setTabChangesFocus(true);  // YAML has no use for tabs
  text_->installEventFilter(this);
  pause_.setSingleShot(true);
  pause_.setInterval(kPauseMilliseconds);
  connect(text_, &QPlainTextEdit::textChanged, &pause_, qOverload<>(&QTimer::start));
  connect(&pause_, &QTimer::timeout, this, &YamlEditor::apply);
}

bool YamlEditor::eventFilter(QObject* watched, QEvent* event) {
  // The click that took the focus may edit the preset too, and must find this edit applied.
  if (event->type() == QEvent::FocusOut) flush();
  return QWidget::eventFilter(watched, event);
}

void YamlEditor::present(const std::string& yaml, const Preset& preset, const ModelShape& shape) {
  preset_ = preset;
  shape_ = shape;
  const std::string shown = yaml.substr(0, start_of_long_calibration(yaml, preset));
  hidden_tail_ = yaml.substr(shown.size());
  hidden_tail_note_->setText(text(byte_size(std::ssize(hidden_tail_))) +
                             " of calibration data is hidden here. See the Scales tab.");
  hidden_tail_note_->setVisible(!hidden_tail_.empty());
  // Before the calibration, the text has gained the line end that typing may have left out.
  const std::string typed = exact_text(*text_);
  if (typed == shown || (!hidden_tail_.empty() && typed + "\n" == shown)) return;
  text_->setPlainText(text(shown));
  pause_.stop();
  show_error(0, {});
}

bool YamlEditor::flush() {
  if (pause_.isActive()) apply();
  return error_notice_->message().isEmpty();
}

void YamlEditor::apply() {
  pause_.stop();
  std::string yaml = exact_text(*text_);
  try {
    const auto parse = [&] {
      return parse_preset(yaml, preset_.name + ".yaml", builtin_presets(shape_));
    };
    Preset preset = parse();
    if (!hidden_tail_.empty()) {
      // A trial with a short one shows whether the text can take a calibration at its end.
      const std::string start = yaml.ends_with('\n') ? yaml : yaml + "\n";
      yaml = start + "calibration: []\n";
      parse();
      yaml = start + hidden_tail_;
      preset.calibrations = preset_.calibrations;
    }
    resolve(preset, shape_);  // finds a pattern that runs away
    show_error(0, {});
    emit edit_requested(preset, yaml);
  } catch (const YamlError& error) {
    show_error(error.line, QString("Line %1: %2").arg(error.line).arg(text(error.problem)));
  } catch (const InputError& error) {
    show_error(0, error.what());
  }
}

void YamlEditor::show_error(int line, const QString& message) {
  mark_line(*text_, line, theme::kError);
  error_notice_->set_message(message);
  // The message takes its room from the text, perhaps from the line being typed.
  if (!message.isEmpty()) {
    layout()->activate();
    text_->ensureCursorVisible();
  }
}

}  // namespace kvlens
