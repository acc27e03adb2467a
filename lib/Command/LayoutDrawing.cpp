//===- LayoutDrawing.cpp - Layouts as tables and as pictures --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LayoutDrawing.h"

#include "truchet/Layout/Error.h"
#include "truchet/Target/Target.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/MathExtras.h"

#include <map>

using namespace llvm;
using namespace truchet;
using namespace truchet::command;

static constexpr int64_t maxPrintedExtent = 64;
static constexpr int64_t maxDrawnCells = 256 * 256;
/// The owners of a tile's elements are found by trying every (thread, value).
static constexpr int64_t maxThreadValues = 1 << 18;

/// Light enough for black text, and ordered so that neighbours differ.
static constexpr StringRef palette[] = {"#a9c8f0", "#f7c595", "#abdca5",
                                        "#f3aeb0", "#cdb9ea", "#f1e58f",
                                        "#9fdfdb", "#d9c3ad"};

static StringRef getColour(uint64_t number) {
  return palette[number % std::size(palette)];
}

//===----------------------------------------------------------------------===//
// Tables
//===----------------------------------------------------------------------===//

namespace {
struct Cell {
  /// A picture shows the detail under the label, and text shows it beside.
  std::string label, detail;
  StringRef colour = "#ffffff";
};

struct Table {
  std::string caption;
  int64_t rows, columns;
  std::function<Cell(int64_t row, int64_t column)> getCell;
};
} // namespace

/// Mode 0 runs down and the other modes across. A single mode runs across.
static Table tabulate(const LayoutView &view, const Twine &contents,
                      std::function<Cell(int64_t offset)> describe) {
  size_t rank = view.layout.getRank();
  int64_t rows = rank < 2 ? 1 : view.layout.getMode(0).size();
  StringRef axes = rank < 2    ? "the index runs across"
                   : rank == 2 ? "mode 0 runs down, mode 1 across"
                               : "mode 0 runs down, the others across";
  return {(contents + "; " + axes).str(), rows, view.layout.size() / rows,
          [view, rows, describe = std::move(describe)](int64_t row,
                                                       int64_t column) {
            return describe(
                view.applySwizzle(view.layout(row + rows * column)));
          }};
}

static Cell describeOffset(int64_t offset) {
  return {itostr(offset), "", getColour(offset)};
}

/// Supposes that a swizzle moves 16-byte chunks, as the hardware's do, unless
/// that would make an element smaller than a byte or larger than a bank.
static int64_t guessElementBytes(Swizzle swizzle) {
  return std::clamp<int64_t>(int64_t(sharedChunkBytes) >> swizzle.base, 1,
                             sharedBankBytes);
}

static Table tabulateBanks(const LayoutView &view) {
  uint64_t bytes = view.elementBits ? *view.elementBits / 8
                                    : guessElementBytes(*view.swizzle);
  return tabulate(
      view, formatv("offset and bank of {0}-byte elements", bytes),
      [bytes](int64_t offset) {
        uint64_t bank = offset * bytes / sharedBankBytes % sharedBanks;
        return Cell{itostr(offset), "b" + utostr(bank),
                    getColour(bank * sharedBankBytes / sharedChunkBytes)};
      });
}

/// One period, with a cell for each run of offsets that moves as a whole.
static Table tabulateSwizzle(Swizzle swizzle) {
  int64_t run = int64_t(1) << swizzle.base;
  int64_t columns = int64_t(1) << std::abs(swizzle.shift);
  Layout runs = Layout::fromLeaves(
      {{int64_t(1) << swizzle.bits, run * columns}, {columns, run}});
  Table table = tabulateBanks({runs, swizzle});
  table.caption =
      formatv("swizzled offset and bank of {0}-byte elements at {1} * row + "
              "{2} * column",
              guessElementBytes(swizzle), run * columns, run);
  return table;
}

static Expected<Table> tabulateOwners(const Layout &layout, int64_t rows) {
  int64_t size = layout.size(), threads = layout.getMode(0).size();
  if (size > maxThreadValues)
    return makeLayoutError(
        "cannot draw {0} pairs of thread and value; the limit is {1}", size,
        maxThreadValues);
  struct Owner {
    int64_t index;
    bool isShared;
  };
  std::map<int64_t, Owner> owners;
  for (int64_t index = 0; index < size; ++index) {
    auto [owner, isNew] = owners.insert({layout(index), {index, false}});
    owner->second.isShared = !isNew;
  }
  int64_t columns = divideCeilSigned(layout.cosize(), rows);
  std::string caption = formatv(
      "the thread and value that hold each element of a {0} x {1} tile{2}",
      rows, columns,
      int64_t(owners.size()) < size ? "; + marks further holders" : "");
  auto getCell = [owners = std::move(owners), rows, threads](int64_t row,
                                                             int64_t column) {
    auto owner = owners.find(row + uint64_t(rows) * column);
    if (owner == owners.end())
      return Cell{"."};
    auto [index, isShared] = owner->second;
    // Skewed, so that threads 8 apart, often neighbours in a tile, differ too.
    int64_t thread = index % threads;
    return Cell{"T" + itostr(thread) + (isShared ? "+" : ""),
                "V" + itostr(index / threads), getColour(thread + thread / 8)};
  };
  return Table{caption, rows, columns, std::move(getCell)};
}

static bool hasTable(const LayoutValue &value) {
  return std::holds_alternative<LayoutView>(value) ||
         std::holds_alternative<Swizzle>(value);
}

static Expected<Table> tabulate(const LayoutValue &value) {
  if (const auto *swizzle = std::get_if<Swizzle>(&value))
    return tabulateSwizzle(*swizzle);
  const auto &view = std::get<LayoutView>(value);
  if (view.tileRows)
    return tabulateOwners(view.layout, *view.tileRows);
  if (view.swizzle || view.elementBits)
    return tabulateBanks(view);
  return tabulate(view, "offsets", describeOffset);
}

//===----------------------------------------------------------------------===//
// Text
//===----------------------------------------------------------------------===//

void truchet::command::printLayoutTable(const LayoutValue &value,
                                        raw_ostream &os) {
  if (!hasTable(value))
    return;
  Expected<Table> table = tabulate(value);
  if (!table) {
    os << "\n" << toString(table.takeError()) << "\n";
    return;
  }
  int64_t rows = std::min(table->rows, maxPrintedExtent);
  int64_t columns = std::min(table->columns, maxPrintedExtent);
  std::vector<std::string> texts;
  size_t width = itostr(columns - 1).size();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      Cell cell = table->getCell(row, column);
      texts.push_back(cell.label + (cell.detail.empty() ? "" : "/") +
                      cell.detail);
      width = std::max(width, texts.back().size());
    }
  }

  size_t margin = itostr(rows - 1).size();
  os << "\n" << table->caption << "\n" << indent(margin) << " |";
  for (int64_t column = 0; column < columns; ++column)
    os << ' ' << format_decimal(column, width);
  os << "\n"
     << std::string(margin + 1, '-') << '+'
     << std::string(columns * (width + 1), '-') << "\n";
  for (int64_t row = 0; row < rows; ++row) {
    os << format_decimal(row, margin) << " |";
    for (int64_t column = 0; column < columns; ++column)
      os << ' ' << right_justify(texts[row * columns + column], width);
    os << "\n";
  }
  if (rows < table->rows || columns < table->columns)
    os << formatv("(the first {0} x {1} of {2} x {3} cells)\n", rows, columns,
                  table->rows, table->columns);
}

//===----------------------------------------------------------------------===//
// SVG
//===----------------------------------------------------------------------===//

// In pixels. A monospace character is at most 0.62 of its font size wide.
static constexpr int64_t fontSize = 11, characterWidth = 7, lineHeight = 13;
static constexpr int64_t border = 12, padding = 4;

static void drawText(raw_ostream &os, int64_t x, int64_t y, StringRef text,
                     StringRef attributes = "") {
  if (text.empty())
    return;
  os << "<text x=\"" << x << "\" y=\"" << y << '"' << attributes << '>';
  printHTMLEscaped(text, os);
  os << "</text>";
}

static void drawTable(raw_ostream &os, StringRef title, const Table &table) {
  std::vector<Cell> cells;
  size_t characters = itostr(table.columns - 1).size();
  int64_t lines = 1;
  for (int64_t row = 0; row < table.rows; ++row) {
    for (int64_t column = 0; column < table.columns; ++column) {
      const Cell &cell = cells.emplace_back(table.getCell(row, column));
      characters =
          std::max({characters, cell.label.size(), cell.detail.size()});
      if (!cell.detail.empty())
        lines = 2;
    }
  }
  auto measure = [](size_t count) -> int64_t { return count * characterWidth; };
  int64_t cellWidth = measure(characters) + 2 * padding;
  int64_t cellHeight = lines * lineHeight + 2 * padding;
  int64_t left = border + measure(itostr(table.rows - 1).size()) + padding;
  int64_t top = border + 4 * lineHeight + padding;
  int64_t width = border + std::max({left + table.columns * cellWidth,
                                     border + measure(title.size()),
                                     border + measure(table.caption.size())});
  int64_t height = top + table.rows * cellHeight + border;

  os << formatv(R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" )"
                R"(height="{1}" viewBox="0 0 {0} {1}" font-size="{2}" )"
                R"(font-family="monospace" text-anchor="middle">)"
                "\n"
                R"(<rect width="{0}" height="{1}" fill="#ffffff"/>)"
                "\n",
                width, height, fontSize);
  drawText(os, border, border + fontSize, title,
           R"( text-anchor="start" font-weight="bold")");
  drawText(os, border, border + fontSize + lineHeight + padding, table.caption,
           R"( text-anchor="start")");
  for (int64_t column = 0; column < table.columns; ++column)
    drawText(os, left + column * cellWidth + cellWidth / 2, top - padding,
             itostr(column), R"( fill="#666666")");
  for (int64_t row = 0; row < table.rows; ++row) {
    int64_t y = top + row * cellHeight;
    os << "\n";
    drawText(os, left - padding, y + cellHeight / 2 + padding, itostr(row),
             R"( fill="#666666" text-anchor="end")");
    for (int64_t column = 0; column < table.columns; ++column) {
      const Cell &cell = cells[row * table.columns + column];
      int64_t x = left + column * cellWidth, baseline = y + padding + fontSize;
      os << formatv("\n"
                    R"(<rect x="{0}" y="{1}" width="{2}" height="{3}" )"
                    R"(fill="{4}" stroke="#888888"/>)",
                    x, y, cellWidth, cellHeight, cell.colour);
      drawText(os, x + cellWidth / 2, baseline, cell.label);
      drawText(os, x + cellWidth / 2, baseline + lineHeight, cell.detail);
    }
  }
  os << "\n</svg>\n";
}

Expected<std::string>
truchet::command::drawLayoutSvg(const LayoutValue &value) {
  if (!hasTable(value))
    return makeLayoutError(
        "cannot draw {0}, which is neither a layout nor a swizzle",
        spell(value));
  Expected<Table> table = tabulate(value);
  if (!table)
    return table.takeError();
  if (table->rows > maxDrawnCells / table->columns)
    return makeLayoutError("cannot draw {0} x {1} cells; the limit is {2}, so "
                           "take a part with composition(A, <ROWS, COLUMNS>)",
                           table->rows, table->columns, maxDrawnCells);
  std::string svg;
  raw_string_ostream os(svg);
  drawTable(os, spell(value), *table);
  return svg;
}
