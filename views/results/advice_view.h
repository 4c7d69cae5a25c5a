#pragma once

#include <QFormLayout>

#include "core/deploy/engines/preview.h"
#include "views/panels/advice_form.h"
#include "views/results/result_view.h"

namespace kvlens {

/// A goal, the plan that meets it best, and its config.
class AdviceView : public ResultView {
  Q_OBJECT

 public:
  struct State {
    std::shared_ptr<const Advice> advice{};  ///< perhaps only estimated; null if there is a problem
    std::shared_ptr<const ExportPreview> config{};  ///< of the recommended plan
    QString problem{};
    bool has_weights = false;
    bool has_own_text = false;
    bool is_running = false;
    bool is_current = false;  ///< it was measured for just what the form says
  };

  AdviceView();

  AdviceForm& form() { return *form_; }
  void present(const Subject& subject, const State& state);

 signals:
  void advice_requested();
  void weights_requested();
  void config_requested();
  void plugin_config_requested();
  void comparison_requested();
  void report_requested();

 private:
  void show_text(const Advice& advice);
  void show_config(const State& state);

  std::shared_ptr<const Advice> shown_;
  AdviceForm* form_ = new AdviceForm;
  QPushButton* run_ = named("get_advice", new QPushButton);
  Notice* problem_ = named("advice_problem", new Notice(Notice::Tone::error));
  Notice* text_notice_ = named("advice_text_notice", new Notice(Notice::Tone::information));
  QWidget* result_ = new QWidget;
  QLabel* headline_ = named("advice_headline", plain_label());
  QLabel* goal_ = named("advice_goal_text", plain_label());
  QFormLayout* points_ = new QFormLayout;
  QWidget* actions_ = new QWidget;
  QPushButton* write_ = named("write_advised_config", new QPushButton);
  QPushButton* write_plugin_ =
      named("write_plugin_config", new QPushButton("Write the plugin's config…"));
  QLabel* command_ = named("advice_command", plain_label());
  FigureTable* table_ = named("advice_candidates", new FigureTable(FigureTable::Sorting::on, 1));
  QLabel* notes_ = plain_label();
  Plot* chart_ = named("advice_chart", new Plot);
};

}  // namespace kvlens
