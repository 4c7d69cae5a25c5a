"""Writes the value tables of ggml's weight types as a C++ header. They come from the gguf package.

The build runs it: python ggml_tables.py HEADER
"""

import sys
from pathlib import Path

from gguf import quants


def tables() -> dict[str, list[int]]:
    """A grid is flattened from [entries, 4 or 8]."""
    found: dict[str, list[int]] = {
        "iq4_levels": list(quants.IQ4_NL.kvalues),
        "doubled_e2m1_levels": list(quants.MXFP4.kvalues),
    }
    for name in ("IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"):
        quant = getattr(quants, name)
        quant.init_grid()
        found[f"{name.lower()}_grid"] = [int(value) for value in quant.grid.flat]
    return found


def header(values: dict[str, list[int]]) -> str:
    members = "".join(f"  int8_t {name}[{len(table)}];\n" for name, table in values.items())
    rows = "".join(f"    {{{','.join(map(str, table))}}},\n" for table in values.values())
    return (
        "#pragma once\n\n// Generated from the gguf package, which is under the MIT licence.\n\n"
        "#include <cstdint>\n\nnamespace kvlens {\n\n"
        f"struct alignas(16) GgmlTables {{\n{members}}};\n\n"
        f"inline constexpr GgmlTables kGgmlTables{{\n{rows}}};\n\n}}  // namespace kvlens\n"
    )


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(header(tables()))
