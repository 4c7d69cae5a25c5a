#pragma once

#include "core/workbench/display/colour.h"
#include "core/workbench/display/table.h"

namespace kvlens {

std::string html_escaped(std::string_view text);
/// With `text` escaped. Empty text gives no element.
std::string html_element(std::string_view tag, std::string_view text);

/// "#0072b2"
std::string css_colour(Rgb colour);
/// Text takes its colour from the page, so that it suits light and dark.
std::string css_colour(Colour colour);
/// A symbol in a colour, and then `text`, escaped.
std::string html_keyed(std::string_view symbol, Colour colour, std::string_view text);

/// With its title, caption and notes.
std::string html_table(const Table& table);

}  // namespace kvlens
