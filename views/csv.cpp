#include "views/csv.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace kvlens {
namespace {

std::string field_of(const CsvCell& cell) {
  if (const double* value = std::get_if<double>(&cell))
    return std::isnan(*value) ? "" : fmt::format("{}", *value);
  QString words = std::get<QString>(cell).simplified();
  if (!words.isEmpty() && QStringView(u"=+-@").contains(words.front())) words.prepend('\'');
  // Where the comma is the decimal mark, spreadsheets split at semicolons.
  if (std::ranges::any_of(words,
                          [](QChar letter) { return QStringView(u"\",;").contains(letter); }))
    words = '"' + words.replace('"', "\"\"") + '"';
  return words.toStdString();
}

}  // namespace

QString csv_text(const CsvRows& rows, const QString& source) {
  std::string all;
  for (size_t row = 0; row < rows.size(); ++row) {
    for (const CsvCell& cell : rows[row]) all += field_of(cell) + ',';
    all += (row == 0 ? "Source" : row == 1 ? field_of(source) : "") + "\r\n";
  }
  return QString::fromStdString(all);
}

}  // namespace kvlens
