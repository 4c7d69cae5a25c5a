#include "views/results/model_view.h"

namespace kvlens {

ModelView::ModelView() {
  content_->setContentsMargins(0, 0, 0, 0);
  content_->setSpacing(8);
  column()->addWidget(offer_);
  column()->addWidget(page_, 1);
  column()->addStretch();
  page_->hide();
  connect(offer_, &Notice::action_chosen, this, &ModelView::weights_requested);
}

void ModelView::ask_for_weights(const QString& model, bool has_results) {
  offer_->set_message(
      model.isEmpty() ? ""
      : has_results
          ? "These results were saved with the study. To measure more, load " + model + "."
          : "This tab runs " + model + ", but a capture holds no weights.",
      "Load the model…");
  page_->setVisible(model.isEmpty() || has_results);
}

}  // namespace kvlens
