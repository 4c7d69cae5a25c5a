#pragma once

#include <QWidget>
#include <functional>

namespace kvlens {

/// Shows what would change in a file, and calls `apply` if the person agrees.
void ask_to_apply(QWidget* parent, const QString& file, const QString& diff,
                  const std::function<void()>& apply);

}  // namespace kvlens
