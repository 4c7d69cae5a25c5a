#include "views/results/needle_panel.h"

#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kGridsInARow = 3;
constexpr int kShortestLongest = 512;
constexpr double kSignificance = 0.05;

Map grid_of(const std::shared_ptr<const NeedleResult>& result, size_t plan, const QString& label) {
  const NeedleGrid grid = result->haystack.grid;
  const NeedleScore& score = result->scores[plan];
  Map map{.title = label,
          .x_label = "Tokens",
          .y_label = "Depth",
          .rows = static_cast<int>(grid.depths.size()),
          .scale = {ColourScale::Kind::linear, 0, 1},
          .shows_scale = false,
          .legend = QString("%1 of %2 found")
                        .arg(std::ranges::count(score.found, true))
                        .arg(score.found.size())};
  for (int cell = 0; cell < result->cells(); ++cell) {
    const int found = result->found_in(cell, score);
    map.values.push_back(result->is_evidence(cell) ? static_cast<double>(found) / grid.repeats
                                                   : qQNaN());
    map.captions << QString("%1/%2").arg(found).arg(grid.repeats);
  }
  map.column_label = [grid](int column) { return QString::number(grid.lengths[column]); };
  map.row_label = [grid](int row) { return QString("%1%").arg(grid.depths[row]); };
  map.hover = [result, plan, grid](int column, int row, double) {
    const int cell = column * static_cast<int>(grid.depths.size()) + row;
    QStringList lines{
        QString("%1 tokens, at a depth of %2%").arg(grid.lengths[column]).arg(grid.depths[row])};
    if (!result->is_evidence(cell)) lines << "No evidence: the exact model fails here";
    for (int trial = cell * grid.repeats; trial < (cell + 1) * grid.repeats; ++trial) {
      const NeedleScore& own = result->scores[plan];
      lines << QString("%1 %2: “%3”")
                   .arg(own.found[trial] ? "✓" : "✗", text(result->haystack.trials[trial].number),
                        text(own.answers[trial]).replace('\n', "↵"));
    }
    return lines.join('\n');
  };
  return map;
}

}  // namespace

NeedlePanel::NeedlePanel()
    : contests_(named(
          "needle_contests",
          new FigureTable({"Pair", "Only the first", "Only the second", "McNemar's p", "Differ"},
                          false))) {
  longest_->setSuffix(" tokens");
  longest_->setToolTip("The longest of four lengths, each twice the one before");
  contests_->setToolTip(
      "The trials that only one of a pair passes, and the exact two-sided test on them. They "
      "differ if p is under 0.05.");
  connect(run_, &QPushButton::clicked, this, [this] { emit run_requested(longest_->value()); });

  auto* grids = new QGridLayout;
  for (int i = 0; i < std::ssize(grids_); ++i) {
    grids->addWidget(grids_[i] = named("needle_grid", new HeatMap), i / kGridsInARow,
                     i % kGridsInARow);
    grids_[i]->setMaximumHeight(20 * fontMetrics().height());
  }
  auto* results = new QVBoxLayout(results_);
  results->setContentsMargins(0, 0, 0, 0);
  results->addLayout(grids, 100);
  results->addWidget(contests_);
  results->addStretch(1);
  auto* column = new QVBoxLayout(this);
  column->setContentsMargins(0, 8, 0, 0);
  column->addLayout(row_of({new QLabel("Up to"), longest_, run_, nullptr}));
  column->addWidget(method_);
  column->addWidget(warnings_);
  column->addWidget(results_, 100);
  column->addStretch(1);
}

void NeedlePanel::set_lengths(int64_t suggested, int64_t longest) {
  longest_->setRange(static_cast<int>(std::min<int64_t>(kShortestLongest, longest)),
                     static_cast<int>(longest));
  longest_->setValue(static_cast<int>(suggested));
}

void NeedlePanel::present(const std::shared_ptr<const NeedleResult>& result,
                          const QStringList& labels, bool is_outdated, bool is_running) {
  run_->setEnabled(!is_running);
  results_->setVisible(result != nullptr);
  const QString method =
      "A number is hidden in a text, and the model is asked for it. It generates greedily over "
      "each preset's cache, "
      "and all presets get the same prompts.";
  method_->setText(result ? method + " Grey cells are no evidence. Measured on " +
                                text(result->provenance) + "."
                          : method);
  if (!result) return warnings_->set_message({});

  const QStringList names = QStringList{"Exact model"} + labels;
  QStringList warnings;
  if (is_outdated)
    warnings << "These results are outdated: the presets have changed. Run the test again.";
  for (const std::string& warning : result->warnings()) warnings << text(warning);
  std::vector<FigureTable::Row> rows;
  for (int i = 0; i < std::ssize(grids_); ++i) {
    grids_[i]->setVisible(i < names.size());
    if (i >= names.size()) continue;
    grids_[i]->set_source("The share of needles found, measured on " + text(result->provenance) +
                          ".");
    grids_[i]->set_map(grid_of(result, i, names[i]));
    for (const std::string& note : result->scores[i].fit_notes)
      method_->setText(method_->text() + "\n" + names[i] + ": " + text(note));
    if (i > 0 && result->scores[i].quantized_values == 0)
      warnings << names[i] + ": nothing was quantized.";
    for (int other = i + 1; other < names.size(); ++other) {
      const auto [first, second, p] = contest(result->scores[i], result->scores[other]);
      rows.push_back({{names[i] + "  against  " + names[other]},
                      {QString::number(first), 0},
                      {QString::number(second), 0},
                      {number(p), p},
                      {p < kSignificance ? "yes" : "unproven", 0}});
    }
  }
  contests_->set_source("Measured on " + text(result->provenance) + ".");
  contests_->set_rows(rows);
  warnings_->set_message(warnings.join('\n'));
}

}  // namespace kvlens
