//===- Svg.cpp - A profile's timelines as a picture -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A launch has far more slices than a picture has pixels. So it gets two
// panels: the whole timeline, as the share of each moment that a track works
// and waits, and a few trips round its loop, slice by slice.
//
//===----------------------------------------------------------------------===//

#include "Wording.h"
#include "truchet/Emulator/Awaited.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace llvm;
using namespace truchet;
using namespace truchet::emulator;
using namespace truchet::profile;

// In pixels. A monospace character is at most 0.62 of its font size wide.
static constexpr int fontSize = 11, characterWidth = 7, lineHeight = 18;
static constexpr int border = 12, padding = 3;
static constexpr int plotLeft = 140, plotWidth = 840;
static constexpr int width = plotLeft + plotWidth + 2 * border;
static constexpr int trackHeight = 18, trackPitch = 22;
/// The overview averages over columns of this width.
static constexpr int columnWidth = 3;

/// The close view shows about so many waits of the role that has the most.
static constexpr size_t waitsInCloseView = 10;

static constexpr StringRef workColour = "#4477aa", waitColour = "#f6c177",
                           unitColour = "#2e8b57", idleColour = "#f1f1f1",
                           frameColour = "#444444";

namespace {
/// A range of cycles, which a panel spreads over its width.
struct Window {
  double start = 0, end = 0;

  double getX(double cycle) const {
    return plotLeft +
           plotWidth * (std::clamp(cycle, start, end) - start) / (end - start);
  }
};

/// The pixels of a track's height that are work, and that are waits.
struct Column {
  double working = 0, waiting = 0;

  bool operator==(const Column &) const = default;
};

/// Draws from the top down.
class Drawing {
public:
  void addLaunch(const LaunchProfile &launch, StringRef headline);
  void addLegend();
  std::string finish() const;

private:
  void drawText(double x, double baseline, StringRef text,
                StringRef attributes = "");
  void drawBox(double x, double top, double boxWidth, double height,
               StringRef colour, StringRef tooltip = "");
  void addLine(StringRef text, StringRef attributes = "");
  void drawEmptyTrack(const Track &track);
  void addAxis(Window window, double megahertz);
  void addOverview(const LaunchProfile &launch, Window whole, Window close);
  void addCloseView(const LaunchProfile &launch, Window window);

  std::string body;
  raw_string_ostream os{body};
  int y = border;
};
} // namespace

/// XML has no way to write most control characters.
static void printEscaped(StringRef text, raw_ostream &os) {
  std::string printable = toUTF8(text);
  for (char &character : printable)
    if (isASCII(character) && !isPrint(character))
      character = ' ';
  printHTMLEscaped(printable, os);
}

static size_t countCharacters(double pixels) {
  return std::max(0.0, pixels / characterWidth);
}

static std::string shorten(StringRef text, size_t characters) {
  constexpr StringLiteral dots = "...";
  if (text.size() <= characters)
    return text.str();
  return (text.take_front(characters - dots.size()) + dots).str();
}

static StringRef getWorkColour(const Track &track) {
  return track.isUnit ? unitColour : workColour;
}

static Window getWhole(const LaunchProfile &launch) {
  Window whole;
  for (const Track &track : launch.timeline)
    if (!track.slices.empty())
      whole.end = std::max(whole.end, track.slices.back().end);
  return whole;
}

/// Leaves out the warps that only fill up a warpgroup, which end at once.
static auto getShownTracks(const LaunchProfile &launch) {
  constexpr double leastShare = 0.01;
  return make_filter_range(
      launch.timeline,
      [least = leastShare * getWhole(launch).end](const Track &track) {
        return !track.slices.empty() && track.slices.back().end >= least;
      });
}

/// A stretch of the role that waits most often.
static Window chooseCloseView(const LaunchProfile &launch, Window whole) {
  std::vector<double> most;
  for (const Track &track : launch.timeline) {
    std::vector<double> starts;
    for (const Track::Slice &slice : track.slices)
      if (slice.isWaiting)
        starts.push_back(slice.start);
    if (starts.size() > most.size())
      most = std::move(starts);
  }
  if (most.size() <= 2 * waitsInCloseView)
    return whole;
  // The typical stretch of so many waits is in the loop, and not between two
  // tiles.
  std::vector<Window> stretches;
  for (auto [start, end] : zip(most, drop_begin(most, waitsInCloseView)))
    stretches.push_back({start, end});
  stable_sort(stretches, [](Window a, Window b) {
    return a.end - a.start < b.end - b.start;
  });
  Window median = stretches[stretches.size() / 2];
  return median.end > median.start ? median : whole;
}

static std::vector<Column> getColumns(const Track &track, Window window) {
  std::vector<Column> columns(plotWidth / columnWidth);
  for (const Track::Slice &slice : track.slices) {
    double from = (window.getX(slice.start) - plotLeft) / columnWidth;
    double to = (window.getX(slice.end) - plotLeft) / columnWidth;
    for (size_t index = from; index < to && index < columns.size(); ++index) {
      double overlap =
          std::min(to, index + 1.0) - std::max<double>(from, index);
      (slice.isWaiting ? columns[index].waiting : columns[index].working) +=
          overlap * trackHeight;
    }
  }
  for (Column &column : columns) {
    double all = std::round(column.working + column.waiting);
    column.working = std::round(column.working);
    column.waiting = all - column.working;
  }
  return columns;
}

/// The longest description of a slice that has at most `characters`.
static std::string chooseLabel(const Track::Slice &slice, size_t characters) {
  std::string line = utostr(slice.location.line);
  std::string name = slice.isWaiting ? describeAwaited(slice.name) : slice.name;
  if (std::string whole = describe(slice) + " at line " + line;
      whole.size() <= characters)
    return whole;
  constexpr size_t leastToShorten = 16;
  if (std::string brief = line + ": " + name;
      brief.size() <= characters || characters >= leastToShorten)
    return shorten(brief, characters);
  return line.size() <= characters ? line : "";
}

void Drawing::drawText(double x, double baseline, StringRef text,
                       StringRef attributes) {
  if (text.empty())
    return;
  os << formatv(R"(<text x="{0:F1}" y="{1:F0}"{2}>)", x, baseline, attributes);
  printEscaped(text, os);
  os << "</text>\n";
}

void Drawing::drawBox(double x, double top, double boxWidth, double height,
                      StringRef colour, StringRef tooltip) {
  if (boxWidth <= 0 || height <= 0)
    return;
  os << formatv(R"(<rect x="{0:F1}" y="{1:F0}" width="{2:F1}" )"
                R"(height="{3:F0}" fill="{4}")",
                x, top, boxWidth, height, colour);
  if (tooltip.empty()) {
    os << "/>\n";
    return;
  }
  os << "><title>";
  printEscaped(tooltip, os);
  os << "</title></rect>\n";
}

void Drawing::addLine(StringRef text, StringRef attributes) {
  drawText(border, y + fontSize,
           shorten(text, countCharacters(width - 2 * border)), attributes);
  y += lineHeight;
}

void Drawing::drawEmptyTrack(const Track &track) {
  drawText(border, y + fontSize + 2,
           shorten(track.name, countCharacters(plotLeft - border - padding)));
  drawBox(plotLeft, y, plotWidth, trackHeight, idleColour);
}

void Drawing::addAxis(Window window, double megahertz) {
  constexpr int mostTicks = 10, tickHeight = 4;
  double start = window.start / megahertz, end = window.end / megahertz;
  double step = std::pow(10, std::ceil(std::log10((end - start) / mostTicks)));
  for (int parts : {5, 2}) {
    if ((end - start) * parts / step <= mostTicks) {
      step /= parts;
      break;
    }
  }
  int decimals = std::max(0.0, -std::floor(std::log10(step)));
  for (int64_t tick = std::ceil(start / step); tick * step <= end; ++tick) {
    double x = window.getX(tick * step * megahertz);
    std::string label;
    raw_string_ostream(label) << format("%.*f", decimals, tick * step);
    drawBox(x, y - padding, 1, tickHeight, frameColour);
    drawText(x, y + fontSize + 2, label, R"( text-anchor="middle")");
  }
  drawText(border, y + fontSize + 2, "microseconds");
  y += trackPitch + padding;
}

void Drawing::addOverview(const LaunchProfile &launch, Window whole,
                          Window close) {
  int top = y - 2;
  // Smoothed edges would show as seams between the columns.
  os << R"(<g shape-rendering="crispEdges">)" << "\n";
  for (const Track &track : getShownTracks(launch)) {
    drawEmptyTrack(track);
    std::vector<Column> columns = getColumns(track, whole);
    for (size_t first = 0, end = 0; first < columns.size(); first = end) {
      Column column = columns[first];
      while (end < columns.size() && columns[end] == column)
        ++end;
      double x = plotLeft + first * columnWidth;
      double pixels = (end - first) * columnWidth;
      double middle = y + trackHeight - column.working;
      drawBox(x, middle, pixels, column.working, getWorkColour(track));
      drawBox(x, middle - column.waiting, pixels, column.waiting, waitColour);
    }
    y += trackPitch;
  }
  os << formatv(R"(<rect x="{0:F1}" y="{1}" width="{2:F1}" height="{3}" )"
                R"(fill="none" stroke="{4}"/>)"
                "\n",
                whole.getX(close.start), top,
                whole.getX(close.end) - whole.getX(close.start), y - top - 2,
                frameColour);
  os << "</g>\n";
  addAxis(whole, launch.megahertz);
}

void Drawing::addCloseView(const LaunchProfile &launch, Window window) {
  // A gap sets a slice off from the next, unless that would hide it.
  constexpr double gap = 0.6, leastWidth = 0.5;
  Places places(launch);
  for (const Track &track : getShownTracks(launch)) {
    drawEmptyTrack(track);
    for (const Track::Slice &slice : track.slices) {
      if (slice.end <= window.start || slice.start >= window.end)
        continue;
      double x = window.getX(slice.start), pixels = window.getX(slice.end) - x;
      std::string tooltip =
          formatv("{0} at {1}, {2:F0} cycles", describe(slice),
                  places.spell(slice.location), slice.end - slice.start);
      drawBox(x, y, std::max(pixels - gap, leastWidth), trackHeight,
              slice.isWaiting ? waitColour : getWorkColour(track), tooltip);
      if (!slice.location.file.empty())
        drawText(x + padding, y + fontSize + 2,
                 chooseLabel(slice, countCharacters(pixels - padding)),
                 slice.isWaiting ? "" : R"( fill="white")");
    }
    y += trackPitch;
  }
  addAxis(window, launch.megahertz);
}

void Drawing::addLaunch(const LaunchProfile &launch, StringRef headline) {
  addLine(headline, R"( font-weight="bold")");
  Window whole = getWhole(launch);
  if (whole.end <= 0)
    return;
  Window close = chooseCloseView(launch, whole);
  if (close.start > whole.start || close.end < whole.end) {
    addLine("One SM, on average over each moment:");
    addOverview(launch, whole, close);
    addLine("The framed part, with the line of each slice:");
  } else {
    addLine("One SM, with the line of each slice:");
  }
  addCloseView(launch, close);
}

void Drawing::addLegend() {
  const std::pair<StringRef, StringRef> keys[] = {
      {workColour, "a role works"},
      {waitColour, "a role waits"},
      {unitColour, "a unit is busy"}};
  double x = plotLeft;
  for (auto [colour, meaning] : keys) {
    drawBox(x, y, fontSize, fontSize, colour);
    drawText(x + lineHeight, y + fontSize - 1, meaning);
    x += 2 * lineHeight + meaning.size() * characterWidth;
  }
  y += fontSize;
}

std::string Drawing::finish() const {
  return formatv(R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" )"
                 R"(height="{1}" viewBox="0 0 {0} {1}" )"
                 R"(font-family="monospace" font-size="{2}">)"
                 "\n"
                 R"(<rect width="{0}" height="{1}" fill="white"/>)"
                 "\n{3}</svg>\n",
                 width, y + border, fontSize, body);
}

std::string Profile::toSvg() const {
  Drawing drawing;
  for (const LaunchProfile &launch : launches)
    drawing.addLaunch(launch, getHeadline(launch, *this));
  drawing.addLegend();
  return drawing.finish();
}
