#include "views/results/breakdown_panel.h"

#include "core/workbench/tables/quality_tables.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr size_t kMostDocumentsShown = 100;

}  // namespace

BreakdownPanel::BreakdownPanel() {
  auto* column = new QVBoxLayout(this);
  column->setContentsMargins(0, 8, 0, 0);
  for (QWidget* part : std::initializer_list<QWidget*>{title_, passage_table_, length_table_,
                                                       documents_title_, document_table_})
    column->addWidget(part);
  column->addStretch();
  connect(passage_table_, &FigureTable::row_clicked, this,
          [this](int row) { emit position_chosen(passages_[row].position); });
  connect(length_table_, &FigureTable::row_clicked, this,
          [this](int row) { emit position_chosen(lengths_[row].worst_position); });
  connect(document_table_, &FigureTable::row_clicked, this,
          [this](int row) { emit position_chosen(documents_[row].worst_position); });
}

void BreakdownPanel::present(const SharedQuality& quality, const QString& label) {
  title_->setText(quality ? label +
                                ": the passages where a prediction moved most. Click any row to "
                                "see its worst token in the text."
                          : label + " has not been measured.");
  for (FigureTable* table : {passage_table_, length_table_, document_table_})
    table->setVisible(quality != nullptr);
  documents_title_->setVisible(quality != nullptr);
  if (std::exchange(quality_, quality) == quality) return;
  next_passage_ = 0;
  passages_.clear();
  if (!quality) return;
  passages_ = worst_passages(*quality);
  lengths_ = kl_by_cache_length(*quality);
  documents_ = worst_documents(*quality, kMostDocumentsShown);
  documents_title_->setText(std::ssize(documents_) < quality->documents
                                ? QString("The %1 of %2 documents with the highest KL:")
                                      .arg(documents_.size())
                                      .arg(quality->documents)
                                : "By document, the highest KL first:");
  passage_table_->set_table(worst_passages_table(passages_));
  length_table_->set_table(kl_by_cache_length_table(lengths_));
  document_table_->set_table(kl_by_document_table(documents_));
}

void BreakdownPanel::choose_next_passage() {
  if (!passages_.empty())
    emit position_chosen(passages_[next_passage_++ % passages_.size()].position);
}

}  // namespace kvlens
