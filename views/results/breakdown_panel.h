#pragma once

#include "core/measure/quality/breakdown.h"
#include "views/figure_table.h"
#include "views/widgets.h"

namespace kvlens {

/// Where one preset's KL arises. A click on a row asks to see its worst token.
class BreakdownPanel : public QWidget {
  Q_OBJECT

 public:
  BreakdownPanel();

  /// The result may be null.
  void present(const SharedQuality& quality, const QString& label);
  /// Asks for the worst passage, and at each further call for the next.
  void choose_next_passage();

 signals:
  void position_chosen(qint64 position);

 private:
  SharedQuality quality_;
  std::vector<WorstPassage> passages_;
  std::vector<KlOfPart> lengths_;
  std::vector<KlOfPart> documents_;
  size_t next_passage_ = 0;
  QLabel* title_ = plain_label();
  QLabel* documents_title_ = plain_label();
  FigureTable* passage_table_ =
      named("worst_passages", new FigureTable(FigureTable::Sorting::on, 4));
  FigureTable* length_table_ = named("kl_by_range", new FigureTable(FigureTable::Sorting::off));
  FigureTable* document_table_ = named("kl_by_document", new FigureTable(FigureTable::Sorting::on));
};

}  // namespace kvlens
