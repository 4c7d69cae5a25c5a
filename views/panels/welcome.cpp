#include "views/panels/welcome.h"

#include "views/widgets.h"

namespace kvlens {

Welcome::Welcome() {
  const auto paragraph = [this](const QString& html) {
    auto* label = new QLabel(html);
    label->setWordWrap(true);
    label->setAlignment(Qt::AlignTop);
    label->setTextInteractionFlags(Qt::LinksAccessibleByMouse | Qt::LinksAccessibleByKeyboard);
    connect(label, &QLabel::linkActivated, this, &Welcome::step_chosen);
    return label;
  };
  auto* close = named("dismiss_welcome", new QPushButton("Got it"));
  close->setToolTip("The Help menu shows this again");
  connect(close, &QPushButton::clicked, this, &Welcome::hide);
  connect(close, &QPushButton::clicked, this, &Welcome::dismissed);

  auto* page = new QFrame;
  auto* row = new QHBoxLayout(page);
  row->setContentsMargins(10, 6, 8, 6);
  row->setSpacing(20);
  for (const char* html :
       {"<b>Which KV-cache plan should you serve?</b><br><a href='load_model_action'>Load a "
        "model</a> with your chats to get <a href='advice'>advice</a>, <a href='open'>open</a> a "
        "GGUF or a config, or try the sample.",
        "<b>1. Tune an ignore list</b><br>In <a href='error'>Error</a>, bright heads have the most "
        "error. Uncheck their layers on the left, or use <a href='tune'>Tune</a>.",
        "<b>2. Compare codecs</b><br>Add presets on the left or edit codecs on the right, then see "
        "<a href='compare'>Compare</a> and <a href='quality'>Quality</a>.",
        "<b>3. Export</b><br><a href='export'>Write the settings</a> for your engine, or edit them "
        "into your own launch file."}) {
    row->addWidget(paragraph(html), 1);
  }
  row->addWidget(close);
  page->setAutoFillBackground(true);
  page->setBackgroundRole(QPalette::Base);
  page->setFixedHeight(4 * fontMetrics().lineSpacing() + 8);
  setWidget(page);
  setTitleBarWidget(new QWidget);
  setFeatures(NoDockWidgetFeatures);
  toggleViewAction()->setVisible(false);
}

}  // namespace kvlens
