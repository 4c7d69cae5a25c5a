#pragma once

#include <QString>
#include <variant>
#include <vector>

namespace kvlens {

/// NaN is an empty cell.
using CsvCell = std::variant<QString, double>;
using CsvRows = std::vector<std::vector<CsvCell>>;

/// As RFC 4180 has it, with points in numbers in any locale. A spreadsheet never takes a text for a
/// formula. A last column holds `source`, in the first row under the heading.
QString csv_text(const CsvRows& rows, const QString& source);

}  // namespace kvlens
