#pragma once

#include <QWidget>
#include <functional>

namespace kvlens {

/// Asks for a new name, and passes it to `apply`. If that throws `InputError`, the dialog shows the
/// message and stays open.
void ask_for_name(QWidget* parent, const QString& title, const QString& name,
                  const std::function<void(const QString&)>& apply);

}  // namespace kvlens
