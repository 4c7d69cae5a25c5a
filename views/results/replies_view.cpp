#include "views/results/replies_view.h"

#include <QHeaderView>

#include "core/workbench/tables/replies_tables.h"
#include "views/theme.h"

namespace kvlens {
namespace {

constexpr int kListLines = 10;
constexpr int kReplyLines = 14;
constexpr qsizetype kMostQuestionLetters = 400;

/// The replies are alike up to the marked token.
void write_reply(QTextEdit& box, const Reply& reply) {
  const std::string_view bytes = reply.text;
  TokenRange mark = reply.difference ? reply.difference->bytes : TokenRange{0, 0};
  // A token may be part of a character.
  const auto continues = [&](int64_t at) {
    return at < std::ssize(bytes) && (static_cast<unsigned char>(bytes[at]) & 0xC0) == 0x80;
  };
  while (mark.begin > 0 && continues(mark.begin)) --mark.begin;
  while (reply.difference && continues(mark.end)) ++mark.end;
  QTextCharFormat marked;
  marked.setBackground(theme::translucent(theme::kError, 0.45));
  marked.setFontWeight(QFont::Bold);
  QString token = text(bytes.substr(mark.begin, mark.size())).replace('\n', "↵\n");
  if (token.isEmpty() && reply.difference) token = "[end]";
  box.clear();
  QTextCursor cursor(box.document());
  cursor.insertText(text(bytes.substr(0, mark.begin)), {});
  cursor.insertText(token, marked);
  const int place = cursor.position();
  cursor.insertText(text(bytes.substr(mark.end)), {});
  cursor.setPosition(place);
  box.setTextCursor(cursor);
}

}  // namespace

RepliesView::RepliesView() {
  prompts_->setRange(0, kMostPrompts);
  prompts_->setToolTip("The most prompts to answer. The default is 64 on a GPU, and else 16.");
  tokens_->setRange(0, kMostReplyTokens);
  tokens_->setSuffix({});
  tokens_->setToolTip(
      QString("The most tokens in a reply. The default is %1.").arg(kDefaultReplyTokens));
  for (QSpinBox* box : std::array<QSpinBox*, 2>{prompts_, tokens_})
    box->setSpecialValueText("the default");
  list_->setRootIsDecorated(false);
  list_->setAllColumnsShowFocus(true);
  list_->header()->setSectionResizeMode(QHeaderView::ResizeToContents);
  list_->setFixedHeight(kListLines * fontMetrics().height());

  auto* side_by_side = new QGridLayout;
  for (int i = 0; i < std::ssize(panes_); ++i) {
    panes_[i].reply->setReadOnly(true);
    panes_[i].reply->setMinimumHeight(kReplyLines * fontMetrics().height());
    side_by_side->addWidget(panes_[i].title, 0, i, Qt::AlignBottom);
    side_by_side->addWidget(panes_[i].reply, 1, i);
  }
  side_by_side->setRowStretch(1, 1);
  auto* parts = new QVBoxLayout(results_);
  parts->setContentsMargins(0, 0, 0, 0);
  parts->addWidget(list_);
  parts->addWidget(question_);
  parts->addLayout(side_by_side, 1);
  parts->addWidget(plain_label(kReplyTestsCaption));
  parts->addWidget(tests_);
  content()->addLayout(row_of(
      {new QLabel("Prompts"), prompts_, new QLabel("Tokens in a reply"), tokens_, nullptr, run_}));
  for (QWidget* part : std::initializer_list<QWidget*>{warnings_, counts_, notes_})
    content()->addWidget(part);
  content()->addWidget(results_, 100);
  content()->addStretch(1);

  connect(run_, &QPushButton::clicked, this, &RepliesView::run_requested);
  connect(list_, &QTreeWidget::currentItemChanged, this, [this](QTreeWidgetItem* item) {
    if (item != nullptr) show_prompt(list_->indexOfTopLevelItem(item));
  });
}

std::optional<int> RepliesView::prompts() const {
  return prompts_->value() > 0 ? std::optional(prompts_->value()) : std::nullopt;
}

void RepliesView::present(const Subject& subject, const std::shared_ptr<const Replies>& result,
                          const QStringList& labels, bool is_outdated, bool is_running) {
  enable_if(run_, !is_running, "The replies are being generated. Wait for them, or press Cancel.");
  results_->setVisible(result != nullptr);
  counts_->setVisible(result != nullptr);
  QStringList warnings;
  if (is_outdated)
    warnings << "These replies are outdated: the presets have changed. Generate them again.";
  for (size_t plan = 1; result && plan < result->by_plan.size(); ++plan) {
    for (const std::string& warning : result->by_plan[plan].warnings)
      warnings << letter_of(static_cast<int>(plan) - 1) + " · " + text(warning);
  }
  warnings_->set_message(warnings.join('\n'));
  if (!result) {
    return notes_->setText(
        "The model answers your prompts greedily, with an unquantized cache and with each preset. "
        "The first token that differs is marked.");
  }
  if (result == result_ && utf8_strings(labels) == labels_) return;
  result_ = result;
  labels_ = utf8_strings(labels);
  Table counts = replies_table(*result, {}, labels_);
  set_subject(subject, counts.caption);
  notes_->setText(text(counts.caption_and_notes()));
  counts_->set_table(std::move(counts));
  tests_->set_table(reply_tests_table(*result, labels_));
  list_prompts();
}

void RepliesView::list_prompts() {
  const Table table = prompts_table(*result_, labels_);
  list_->clear();
  list_->setColumnCount(static_cast<int>(table.columns.size()));
  QStringList headings;
  for (const Column& column : table.columns) headings << text(column.heading);
  list_->setHeaderLabels(headings);
  QTreeWidgetItem* first_changed = nullptr;
  for (size_t prompt = 0; prompt < table.rows.size(); ++prompt) {
    QStringList cells;
    for (const Cell& cell : table.rows[prompt]) cells << text(cell.text);
    auto* item = new QTreeWidgetItem(cells);
    list_->addTopLevelItem(item);
    if (first_changed == nullptr && result_->differs(prompt)) first_changed = item;
  }
  list_->setCurrentItem(first_changed != nullptr ? first_changed : list_->topLevelItem(0));
}

void RepliesView::show_prompt(int prompt) {
  const QString question = text(result_->prompts[prompt].question).simplified();
  question_->setText((question.size() > kMostQuestionLetters ? "Prompt: …" : "Prompt: ") +
                     question.right(kMostQuestionLetters));
  for (size_t plan = 0; plan < panes_.size(); ++plan) {
    const bool is_used = plan < result_->by_plan.size();
    panes_[plan].title->setVisible(is_used);
    panes_[plan].reply->setVisible(is_used);
    if (!is_used) continue;
    panes_[plan].title->setText(text(replies_label(*result_, plan, labels_) + "\n" +
                                     reply_verdict(*result_, plan, prompt)));
    write_reply(*panes_[plan].reply, result_->by_plan[plan].replies[prompt]);
  }
}

}  // namespace kvlens
