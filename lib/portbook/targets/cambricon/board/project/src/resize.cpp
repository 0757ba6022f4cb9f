#include "resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace board {
namespace {

// Weights are in fixed point, with as many bits as Pillow's.
const int kWeightBits = 22;
const std::uint32_t kOneHalf = 1u << (kWeightBits - 1);

// Along one axis, each new pixel is a weighted sum of `taps` neighbouring old ones.
struct Filter {
  int begin;  // The old pixels that it reads at all: `span` of them, from `begin` on.
  int span;
  int taps;
  std::vector<int> starts;             // By new pixel: its first old one, counted from `begin`.
  std::vector<std::uint32_t> weights;  // By new pixel, then by tap.

  int count() const { return static_cast<int>(starts.size()); }
};

// For `count` new pixels from `first` on. The filter is a triangle, widened when it shrinks.
Filter make_filter(int old_size, int new_size, int first, int count) {
  const double scale = static_cast<double>(old_size) / new_size;
  const double radius = std::max(scale, 1.0);
  const double slope = 1 / radius;
  const auto centre = [&](int i) { return (first + i + 0.5) * scale; };
  const auto low = [&](int i) { return std::max(static_cast<int>(centre(i) - radius + 0.5), 0); };
  const auto high = [&](int i) {
    return std::min(static_cast<int>(centre(i) + radius + 0.5), old_size);
  };

  Filter filter = {low(0), high(count - 1) - low(0), 0, {}, {}};
  for (int i = 0; i < count; ++i) filter.taps = std::max(filter.taps, high(i) - low(i));
  filter.weights.resize(static_cast<std::size_t>(count) * filter.taps);

  for (int i = 0; i < count; ++i) {
    const auto height = [&](int x) {
      return std::max(1 - std::fabs((x - centre(i) + 0.5) * slope), 0.0);
    };
    double total = 0;
    for (int x = low(i); x < high(i); ++x) total += height(x);
    // Spare taps weigh nothing. At the far edge they go in front, to stay inside the image.
    const int start = std::min(low(i), filter.begin + filter.span - filter.taps);
    std::uint32_t* weights = &filter.weights[static_cast<std::size_t>(i) * filter.taps];
    for (int x = low(i); x < high(i); ++x) {
      weights[x - start] = static_cast<std::uint32_t>(0.5 + height(x) / total * (1 << kWeightBits));
    }
    filter.starts.push_back(start - filter.begin);
  }
  return filter;
}

// Thousands of weights, each rounded, can add up to a little over 1.
std::uint8_t to_pixel(std::uint32_t sum) { return std::min(sum >> kWeightBits, 255u); }

// Whole rows are weighted and added, which the compiler turns into vector instructions.
Image change_height(const ImageView& image, const Filter& filter) {
  Image result(image.width, filter.count(), image.format);
  const std::size_t length = result.row_bytes();
  std::vector<std::uint32_t> row_sums(length);
  std::uint32_t* sums = row_sums.data();
  const std::uint32_t* weights = filter.weights.data();
  for (int y = 0; y < filter.count(); ++y) {
    std::fill_n(sums, length, kOneHalf);
    for (int tap = 0; tap < filter.taps; ++tap) {
      const std::uint32_t weight = *weights++;
      if (weight == 0) continue;
      const std::uint8_t* row = image.row(filter.starts[y] + tap);
      for (std::size_t i = 0; i < length; ++i) sums[i] += row[i] * weight;
    }
    std::transform(sums, sums + length, result.row(y), to_pixel);
  }
  return result;
}

// Along a row, each pixel has other weights. But those above one another share theirs, so a strip
// of rows is interleaved, and then filtered with vector instructions as well.
const int kStrip = 8;

void interleave(const ImageView& image, int top, std::uint16_t* __restrict strip) {
  const std::uint8_t* rows[kStrip];
  for (int r = 0; r < kStrip; ++r) rows[r] = image.row(std::min(top + r, image.height - 1));
  const int length = image.width * channels_of(image.format);
  for (int i = 0; i < length; ++i) {
    for (int r = 0; r < kStrip; ++r) strip[i * kStrip + r] = rows[r][i];
  }
}

void separate(const std::uint8_t* strip, int top, Image& image) {
  const std::size_t length = image.row_bytes();
  for (int r = 0; r < std::min(kStrip, image.height - top); ++r) {
    std::uint8_t* row = image.row(top + r);
    for (std::size_t i = 0; i < length; ++i) row[i] = strip[i * kStrip + r];
  }
}

// A strip has Values numbers in each column.
template <int Values>
void filter_strip(const std::uint16_t* strip, const Filter& filter, std::uint8_t* filtered) {
  const std::uint32_t* weights = filter.weights.data();
  for (int start : filter.starts) {
    std::uint32_t sums[Values];
    std::fill_n(sums, Values, kOneHalf);
    for (int tap = 0; tap < filter.taps; ++tap) {
      const std::uint32_t weight = *weights++;
      if (weight == 0) continue;
      const std::uint16_t* column = strip + (start + tap) * Values;
      for (int i = 0; i < Values; ++i) sums[i] += column[i] * weight;
    }
    filtered = std::transform(sums, sums + Values, filtered, to_pixel);
  }
}

Image change_width(const ImageView& image, const Filter& filter) {
  Image result(filter.count(), image.height, image.format);
  std::vector<std::uint16_t> strip(kStrip * image.width * channels_of(image.format));
  std::vector<std::uint8_t> filtered(kStrip * result.row_bytes());
  for (int top = 0; top < image.height; top += kStrip) {
    interleave(image, top, strip.data());
    if (image.format == PixelFormat::Grey) {
      filter_strip<kStrip>(strip.data(), filter, filtered.data());
    } else {
      filter_strip<3 * kStrip>(strip.data(), filter, filtered.data());
    }
    separate(filtered.data(), top, result);
  }
  return result;
}

Image copy_of(const ImageView& image) {
  Image copy(image.width, image.height, image.format);
  for (int y = 0; y < image.height; ++y) std::memcpy(copy.row(y), image.row(y), copy.row_bytes());
  return copy;
}

// The two old pixels around a new one, with OpenCV's weights, which add up to 2048.
struct Neighbours {
  int first;
  int second;
  int first_weight;
  int second_weight;
};

Neighbours neighbours(int old_size, int new_size, int index, bool is_column) {
  const double scale = 1 / (static_cast<double>(new_size) / old_size);
  // volatile keeps the compiler from fusing the two steps, which would round otherwise.
  const volatile double scaled = (index + 0.5) * scale;
  const float centre = static_cast<float>(scaled - 0.5);
  const int before = static_cast<int>(std::floor(centre));
  const bool is_outside = before < 0 || before >= old_size - 1;
  const float past = is_column && is_outside ? 0 : centre - before;
  const auto inside = [&](int at) { return std::min(std::max(at, 0), old_size - 1); };
  const auto weight = [](float share) { return static_cast<int>(std::nearbyint(share * 2048)); };
  return {inside(before), inside(before + 1), weight(1 - past), weight(past)};
}

}  // namespace

Image resize(const ImageView& photo, int width, int height, const Rectangle& window) {
  if (width == photo.width && height == photo.height) return copy_of(photo.part(window));
  const Filter across = make_filter(photo.width, width, window.left, window.width);
  const Filter down = make_filter(photo.height, height, window.top, window.height);
  const ImageView needed = photo.part({across.begin, down.begin, across.span, down.span});
  // Each pass rounds to 8 bits, so their order shows. This is Pillow's.
  if (photo.height > 100LL * photo.width && height < photo.height) {
    return change_width(change_height(needed, down).view(), across);
  }
  return change_height(change_width(needed, across).view(), down);
}

Image resize_plainly(const ImageView& photo, int width, int height, const Rectangle& window) {
  std::vector<Neighbours> columns;
  for (int x = 0; x < window.width; ++x) {
    columns.push_back(neighbours(photo.width, width, window.left + x, true));
  }
  const int depth = channels_of(photo.format);
  Image result(window.width, window.height, photo.format);
  for (int y = 0; y < window.height; ++y) {
    const Neighbours rows = neighbours(photo.height, height, window.top + y, false);
    const std::uint8_t* upper = photo.row(rows.first);
    const std::uint8_t* lower = photo.row(rows.second);
    std::uint8_t* value = result.row(y);
    for (const Neighbours& column : columns) {
      for (int channel = 0; channel < depth; ++channel) {
        const auto across = [&](const std::uint8_t* row) {
          return row[column.first * depth + channel] * column.first_weight +
                 row[column.second * depth + channel] * column.second_weight;
        };
        // OpenCV drops bits at these very steps.
        const int quarters = ((across(upper) >> 4) * rows.first_weight >> 16) +
                             ((across(lower) >> 4) * rows.second_weight >> 16);
        *value++ = (quarters + 2) >> 2;
      }
    }
  }
  return result;
}

}  // namespace board
