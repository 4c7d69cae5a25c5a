#include "core/workbench/report/html.h"

#include <fmt/core.h>

#include "core/base/text.h"

namespace kvlens {

std::string html_escaped(std::string_view text) {
  std::string safe(text);
  for (const auto& [raw, entity] :
       {std::pair{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}})
    safe = replace_all(safe, raw, entity);
  return safe;
}

std::string html_element(std::string_view tag, std::string_view text) {
  return text.empty() ? "" : fmt::format("<{0}>{1}</{0}>\n", tag, html_escaped(text));
}

std::string css_colour(Rgb colour) { return fmt::format("#{:06x}", colour); }

std::string css_colour(Colour colour) {
  return colour.role == Colour::Role::text ? "currentColor" : css_colour(colour.rgb());
}

std::string html_keyed(std::string_view symbol, Colour colour, std::string_view text) {
  return fmt::format(R"(<span style="color:{}">{}</span>&nbsp;{})", css_colour(colour), symbol,
                     html_escaped(text));
}

std::string html_table(const Table& table) {
  const auto alignment = [](const Column& column) {
    return column.is_left_aligned() ? R"( class="text")" : "";
  };
  std::string html = html_element("h2", table.title) + html_element("p", table.caption) +
                     R"(<div class="wide"><table><tr>)";
  for (const Column& column : table.columns) {
    html += fmt::format(R"(<th{} title="{}">{}</th>)", alignment(column),
                        html_escaped(column.explanation), html_escaped(column.heading));
  }
  for (const std::vector<Cell>& row : table.rows) {
    html += "</tr>\n<tr>";
    for (size_t i = 0; i < row.size(); ++i) {
      const Cell& cell = row[i];
      html += fmt::format("<td{}>{}</td>", alignment(table.columns[i]),
                          cell.preset ? html_keyed("●", Colour::preset(*cell.preset), cell.text)
                                      : html_escaped(cell.text));
    }
  }
  html += "</tr></table></div>\n";
  std::string notes;
  for (const std::string& note : table.notes) notes += html_element("li", note);
  return notes.empty() ? html : html + "<ul>" + notes + "</ul>\n";
}

}  // namespace kvlens
