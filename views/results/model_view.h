#pragma once

#include "views/results/result_view.h"

namespace kvlens {

/// A tab that runs the model, and so has nothing to show for a capture alone.
class ModelView : public ResultView {
  Q_OBJECT

 public:
  ModelView();

  /// Offers to load the model: above saved results, or in place of the content. An empty name
  /// takes the offer back.
  void ask_for_weights(const QString& model, bool has_results);

 signals:
  void weights_requested();

 protected:
  QVBoxLayout* content() const { return content_; }

 private:
  Notice* offer_ = named("weights_notice", new Notice(Notice::Tone::information));
  QWidget* page_ = new QWidget;
  QVBoxLayout* content_ = new QVBoxLayout(page_);
};

}  // namespace kvlens
