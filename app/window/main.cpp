#include <CLI/CLI.hpp>

#include <QApplication>
#include <QBuffer>
#include <QScreen>
#include <QTimer>

#include "app/compute.h"
#include "app/deployment_flags.h"
#include "app/exit_codes.h"
#include "app/window/main_window.h"
#include "app/window/picture_kinds.h"
#include "app/window/preferences.h"
#include "app/window/start_up.h"
#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/output.h"
#include "core/base/text.h"
#include "core/deploy/import/named_model.h"
#include "core/model/capture/capture_file.h"
#include "core/model/weights/model_source.h"
#include "core/workbench/parts/job_folder.h"
#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr QSize kWindowSize(1600, 960);
constexpr QSize kRoomForFrame(4, 40);
/// Nested layouts take several turns of the event loop to settle.
constexpr int kSettlingPolls = 5;

struct Arguments {
  std::string input;
  std::vector<std::string> presets;
  std::vector<std::string> texts;
  std::string server;
  DeploymentChoice deployment;
  std::string view;
  std::string device = "auto";
  std::string theme;
  std::string screenshot;
  bool config_only = false;
};

void declare(CLI::App& parser, Arguments& arguments) {
  std::vector<std::string> views;
  for (const TabType& type : tab_types()) views.emplace_back(type.name);
  parser.set_version_flag("--version", "KV Lens " KVLENS_VERSION);
  parser.add_option("FILE|MODEL", arguments.input,
                    "A study, a capture, a folder of parts, a preset, an engine's config, a GGUF, "
                    "a model's folder, "
                    "its config.json, or a Hub or Ollama name");
  parser.add_flag("--config-only", arguments.config_only, "Open the model without its weights");
  parser
      .add_option("--preset", arguments.presets,
                  "A built-in preset or a file; repeat to compare up to four")
      ->allow_extra_args(false);
  parser
      .add_option("--text", arguments.texts,
                  "Chats or texts for the model to read, or a folder of those; repeat for several")
      ->allow_extra_args(false);
  parser.add_option("--server", arguments.server, "The server to read, where a config has several");
  add_target(parser, arguments.deployment);
  add_deployment(parser, arguments.deployment);
  parser.add_option("--view", arguments.view, "The tab to open")->check(CLI::IsMember(views));
  parser.add_option("--device", arguments.device, "The device to run on")
      ->check(CLI::IsMember(kDeviceChoices));
  parser.add_option("--theme", arguments.theme, "The theme (default: the last one used)")
      ->check(CLI::IsMember({"light", "dark", "desktop"}));
  parser.add_option("--screenshot", arguments.screenshot,
                    "Wait for the results, save the window as this PNG, and exit");
}

std::vector<PresetText> load_presets(Arguments& arguments) {
  const std::filesystem::path input = arguments.input;
  if (ending_of(input) == ".jsonl")
    throw InputError("{}: give the model first, and these records with --text", arguments.input);
  if (std::error_code ignored; std::filesystem::is_regular_file(input, ignored)
                                   ? !looks_like_capture(input) && !is_gguf_model(input) &&
                                         input.filename() != "config.json" &&
                                         !is_model_config(input)
                                   : input.extension() == ".yaml" || input.extension() == ".yml") {
    arguments.presets.insert(arguments.presets.begin(), std::exchange(arguments.input, {}));
  }
  if (arguments.presets.size() > kMaxCompared)
    throw InputError("--preset: at most {} can be compared", kMaxCompared);
  std::vector<PresetText> presets;
  for (const std::string& name : arguments.presets) {
    const PresetText& preset =
        presets.emplace_back(PresetText::load(text(name), {}, arguments.server));
    if (!arguments.input.empty() || !preset.foreign) continue;
    arguments.input = gguf_on_disk_for(*preset.foreign, preset.server);
    arguments.config_only = true;
  }
  return presets.empty() ? first_presets() : presets;
}

int fail(const std::string& message, int status) {
  fmt::print(stderr, "error: {}\n", printable(message));
  return status;
}

int save_screenshot(MainWindow& window, const Output& output) try {
  QBuffer png;
  window.grab().save(&png, "PNG");
  output.write(png.data().toStdString());
  return 0;
} catch (const std::exception& error) {
  return fail(error.what(), kFailure);
}

/// Saves the window and quits once all work is done, or quits with the first failure.
void take_screenshot_when_ready(MainWindow& window, Jobs& jobs, const Output& output) {
  QObject::connect(&jobs, &Jobs::failed, &window, [](const QString& message, bool is_bad_input) {
    QApplication::exit(fail(message.toStdString(), is_bad_input ? kBadInput : kFailure));
  });
  // Polling also lets the layout and the queued replots settle.
  auto* poll = new QTimer(&window);
  QObject::connect(
      poll, &QTimer::timeout, &window, [&window, &jobs, output, ready_polls = 0]() mutable {
        const bool ready =
            jobs.is_idle() && (window.tabs().is_current() || window.tabs().is_stalled());
        ready_polls = ready ? ready_polls + 1 : 0;
        if (ready_polls != kSettlingPolls) return;
        QApplication::exit(save_screenshot(window, output));
      });
  poll->start(50);
}

/// Before there is a window, so that a bad file fails at once.
ReadTexts texts_of(const Arguments& arguments) {
  if (!arguments.texts.empty() &&
      (arguments.input.empty() || arguments.config_only || is_capture_file(arguments.input)))
    throw InputError("--text needs a model to read it; give its folder, GGUF or Hub name");
  return read_texts({arguments.texts.begin(), arguments.texts.end()});
}

void open_input(Session& session, const Arguments& arguments, const ReadTexts& texts) {
  if (arguments.input.empty()) return session.open_sample();
  if (holds_parts(arguments.input)) return session.open_parts({text(arguments.input)});
  if (is_capture_file(arguments.input)) return session.open_file(text(arguments.input));
  if (arguments.config_only || ending_of(arguments.input) == ".json" ||
      holds_only_a_config(arguments.input))
    return session.open_config(arguments.input);
  session.open_model({arguments.input, texts.files}, texts.notes);
}

int run(int argc, char** argv) {
  Arguments arguments;
  CLI::App parser("KV Lens: a workbench for KV-cache quantization", "kvlens");
  declare(parser, arguments);
  try {
    parser.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return parser.exit(error) == 0 ? 0 : kBadInput;
  }
  const std::vector<PresetText> presets = load_presets(arguments);
  const ReadTexts texts = texts_of(arguments);
  std::optional<Output> screenshot;
  if (!arguments.screenshot.empty()) screenshot.emplace(arguments.screenshot, png_kind());
  if (std::ranges::all_of(std::array{"DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"},
                          qEnvironmentVariableIsEmpty)) {
    if (!screenshot) return fail("there is no display; use kvlens-cli or --screenshot", kFailure);
    qputenv("QT_QPA_PLATFORM", "offscreen");
  }

  int qt_argc = 1;
  const QApplication application(qt_argc, argv);
  QApplication::setDesktopFileName("kvlens");
  theme::apply(theme::Scheme::desktop);
  Session session(make_compute(kDeviceChoices.at(arguments.device)), presets, arguments.deployment);
  if (arguments.presets.empty()) session.follow_model_with_presets();
  MainWindow window(session);
  if (!arguments.view.empty()) window.tabs().start_on(text(arguments.view));
  const bool is_attended = !screenshot;
  window.resize(is_attended
                    ? kWindowSize.boundedTo(window.screen()->availableSize() - kRoomForFrame)
                    : kWindowSize);
  window.reset_layout();
  if (is_attended) {
    const auto* preferences = new Preferences(window);
    window.welcome().setVisible(arguments.input.empty() && preferences->wants_welcome());
  } else {
    take_screenshot_when_ready(window, session.jobs(), *screenshot);
    QObject::connect(
        &session, &Session::plans_changed, &window,
        [&window, is_asked_for = !arguments.view.empty()] {
          if (is_asked_for) window.tabs().current_tab().start_unattended();
        },
        Qt::SingleShotConnection);
  }
  if (!arguments.theme.empty()) window.findChild<QAction*>(text(arguments.theme))->trigger();
  window.show();

  if (is_attended && arguments.input.empty() && arguments.presets.empty() &&
      arguments.deployment == DeploymentChoice() && window.studies().has_orphan()) {
    window.studies().restore_orphan();
  } else {
    if (is_attended) window.offer_orphan();
    apply_once_open(window, session,
                    arguments.presets.empty() ? std::vector<PresetText>() : presets,
                    arguments.deployment);
    open_input(session, arguments, texts);
  }
  return QApplication::exec();
}

}  // namespace
}  // namespace kvlens

int main(int argc, char** argv) {
  kvlens::remove_pending_writes_on_interrupt();
  try {
    return kvlens::run(argc, argv);
  } catch (const kvlens::InputError& error) {
    return kvlens::fail(error.what(), kvlens::kBadInput);
  } catch (const std::exception& error) {
    return kvlens::fail(error.what(), kvlens::kFailure);
  }
}
