#include "views/results/advice_view.h"

#include <QFontDatabase>

#include "core/workbench/charts/advice_chart.h"
#include "core/workbench/tables/advice_text.h"

namespace kvlens {
namespace {

constexpr double kHeadlineScale = 1.35;
constexpr int kChartLines = 20;

QLabel* in_bold(QLabel* label, double scale = 1) {
  QFont font = label->font();
  font.setBold(true);
  font.setPointSizeF(scale * font.pointSizeF());
  label->setFont(font);
  return label;
}

}  // namespace

AdviceView::AdviceView() {
  auto* compare = named("compare_advised", new QPushButton("Compare these plans"));
  compare->setToolTip(
      "Add the plans that the advice names to the presets, and show them side by side");
  auto* report = named("report_advice", new QPushButton("Report…"));
  report->setToolTip("Write this advice and its evidence as a web page");
  QHBoxLayout* buttons = row_of({write_, write_plugin_, compare, report, nullptr});
  buttons->setContentsMargins(0, 0, 0, 0);
  actions_->setLayout(buttons);
  command_->setFont(QFontDatabase::systemFont(QFontDatabase::FixedFont));
  points_->setLabelAlignment(Qt::AlignLeft | Qt::AlignTop);
  points_->setVerticalSpacing(4);
  chart_->setMinimumHeight(kChartLines * fontMetrics().height());

  auto* parts = new QVBoxLayout(result_);
  parts->setContentsMargins(0, 0, 0, 0);

  parts->addWidget(goal_);
  parts->addLayout(points_);
  for (QWidget* part : std::initializer_list<QWidget*>{actions_, command_, table_, notes_})
    parts->addWidget(part);
  parts->addWidget(chart_, 100);
  parts->addStretch(1);
  auto* top = new QHBoxLayout;
  top->addWidget(in_bold(headline_, kHeadlineScale), 1);
  top->addWidget(run_, 0, Qt::AlignTop);
  column()->addWidget(form_);
  column()->addWidget(text_notice_);
  column()->addSpacing(4);
  column()->addLayout(top);
  column()->addWidget(problem_);
  column()->addWidget(result_, 100);
  column()->addStretch(1);

  connect(run_, &QPushButton::clicked, this, &AdviceView::advice_requested);
  connect(text_notice_, &Notice::action_chosen, this, &AdviceView::weights_requested);
  connect(write_, &QPushButton::clicked, this, &AdviceView::config_requested);
  connect(write_plugin_, &QPushButton::clicked, this, &AdviceView::plugin_config_requested);
  connect(compare, &QPushButton::clicked, this, &AdviceView::comparison_requested);
  connect(report, &QPushButton::clicked, this, &AdviceView::report_requested);
}

void AdviceView::present(const Subject& subject, const State& state) {
  const Advice* advice = state.advice.get();
  run_->setDefault(true);
  run_->setText(state.has_weights ? "Get advice" : "Load the model…");
  enable_if(
      run_, !state.has_weights || (advice != nullptr && !state.is_running && !state.is_current),
      state.is_running   ? "The plans are being measured. Wait for that, or press Cancel."
      : state.is_current ? "This is the advice for these settings."
                         : "These settings cannot be advised on. The message below says why.");
  problem_->set_message(state.problem);
  text_notice_->set_message(
      state.has_weights && !state.has_own_text
          ? "Plans are judged on a model-written text. Your own chats give better advice."
          : "",
      "Load your chats…");
  result_->setVisible(advice != nullptr);
  if (advice == nullptr) {
    shown_.reset();
    return headline_->setText("There is no advice for these settings.");
  }
  Table table = candidates_table(*advice, state.is_running ? "…" : kNoFigure);
  set_subject(subject, table.caption);
  notes_->setText(text(table.caption_and_notes()));
  if (advice->today().quality) table.remove_column(p999_kl_column().heading);  // for room
  table_->set_table(std::move(table));
  show_config(state);
  if (std::exchange(shown_, state.advice) == state.advice) return;
  show_text(*advice);
  chart_->setVisible(advice->today().quality != nullptr);
  chart_->set_chart(advice_chart(*advice));
}

void AdviceView::show_text(const Advice& advice) {
  const AdviceText words = advice_text(advice);
  headline_->setText(text(words.headline));
  goal_->setText(text(words.goal));
  while (points_->rowCount() > 0) points_->removeRow(0);
  for (const auto& [topic, sentences] : words.points) {
    QLabel* title = in_bold(new QLabel(text(topic)));
    QLabel* point = named("advice_point", plain_label(text(sentences)));
    for (QLabel* label : {title, point}) label->setAlignment(Qt::AlignLeft | Qt::AlignTop);
    points_->addRow(title, point);
  }
}

void AdviceView::show_config(const State& state) {
  const Advice& advice = *state.advice;
  actions_->setVisible(advice.is_measured());
  write_->setText(QString("Write %1's config…").arg(text(advice.question.engine().title)));
  enable_if(write_, advice.recommended.has_value(), "No plan meets the goal.");
  write_plugin_->setVisible(advice.plugin_gains());
  write_plugin_->setToolTip("To install the plugin in vLLM's environment:\n" +
                            text(plugin::install_command()));
  const bool has_config = state.config && state.config->result;
  command_->setVisible(has_config);
  if (!has_config) return;
  const Export& config = *state.config->result;
  command_->setText(
      (QStringList{text(config.commands())} + texts(config.notes)).join('\n').trimmed());
}

}  // namespace kvlens
