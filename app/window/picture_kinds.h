#pragma once

#include "core/base/files.h"
#include "core/base/output.h"

namespace kvlens {

/// A kind of file that is known by its first bytes.
inline FileKind kind_starting_with(std::string name, std::string_view signature) {
  return {std::move(name), [signature](const std::filesystem::path& path) {
            return read_start(path, signature.size()) == signature;
          }};
}

inline FileKind png_kind() { return kind_starting_with("a PNG image", "\x89PNG"); }
inline FileKind pdf_kind() { return kind_starting_with("a PDF file", "%PDF-"); }

inline FileKind svg_kind() {
  return {"an SVG image", [](const std::filesystem::path& path) {
            // A web page may hold an <svg> too.
            return ending_of(path) == ".svg" &&
                   read_start(path, 4096).find("<svg") != std::string::npos;
          }};
}

inline FileKind csv_kind() {
  return {"a CSV file", [](const std::filesystem::path& path) {
            return ending_of(path) == ".csv" && !read_text(path).empty();
          }};
}

}  // namespace kvlens
