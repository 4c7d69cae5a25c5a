#pragma once

#include <QSpinBox>
#include <QTextEdit>
#include <QTreeWidget>
#include <array>

#include "core/measure/replies/replies.h"
#include "core/workbench/study/selection.h"
#include "views/panels/token_box.h"
#include "views/results/model_view.h"

namespace kvlens {

/// Each preset's replies, beside the unquantized model's.
class RepliesView : public ModelView {
  Q_OBJECT

 public:
  RepliesView();

  std::optional<int> prompts() const;
  std::optional<int> most_tokens() const { return tokens_->count(); }
  /// `labels` name the result's plans. The result may be null.
  void present(const Subject& subject, const std::shared_ptr<const Replies>& result,
               const QStringList& labels, bool is_outdated, bool is_running);

 signals:
  void run_requested();

 private:
  struct Pane {
    QLabel* title = plain_label();
    QTextEdit* reply = named("reply_text", new QTextEdit);
  };

  void list_prompts();
  void show_prompt(int prompt);

  std::shared_ptr<const Replies> result_;
  std::vector<std::string> labels_;
  QSpinBox* prompts_ = named("reply_prompts", new QSpinBox);
  TokenBox* tokens_ = named("reply_tokens", new TokenBox);
  QPushButton* run_ = named("run_replies", new QPushButton("Generate replies"));
  QLabel* notes_ = named("replies_notes", plain_label());
  Notice* warnings_ = named("replies_warnings", new Notice(Notice::Tone::warning));
  QWidget* results_ = new QWidget;
  FigureTable* counts_ = named("reply_counts", new FigureTable(FigureTable::Sorting::off));
  QTreeWidget* list_ = named("reply_list", new QTreeWidget);
  QLabel* question_ = named("reply_question", plain_label());
  std::array<Pane, kMaxCompared + 1> panes_;
  FigureTable* tests_ = named("reply_tests", new FigureTable(FigureTable::Sorting::on));
};

}  // namespace kvlens
