#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace board {

const int kLongestSide = 65536;  // Of a photo.

enum class PixelFormat { Grey, Rgb, Bgr };

inline int channels_of(PixelFormat format) { return format == PixelFormat::Grey ? 1 : 3; }

struct Rectangle {
  int left;
  int top;
  int width;
  int height;
};

// 8-bit pixels that belong to somebody else, such as a camera's frame or a cv::Mat.
struct ImageView {
  const std::uint8_t* pixels;
  int width;
  int height;
  std::size_t row_bytes;  // From the start of one row to the next.
  PixelFormat format;

  const std::uint8_t* row(int y) const { return pixels + y * row_bytes; }

  ImageView part(const Rectangle& area) const {
    const std::uint8_t* corner = row(area.top) + area.left * channels_of(format);
    return {corner, area.width, area.height, row_bytes, format};
  }
};

// Owns its pixels.
struct Image {
  Image(int width, int height, PixelFormat format)
      : width(width), height(height), format(format), pixels(row_bytes() * height) {}

  std::size_t row_bytes() const { return static_cast<std::size_t>(width) * channels_of(format); }
  std::uint8_t* row(int y) { return &pixels[y * row_bytes()]; }
  ImageView view() const { return {pixels.data(), width, height, row_bytes(), format}; }

  int width;
  int height;
  PixelFormat format;
  std::vector<std::uint8_t> pixels;
};

// Where a resized photo lies on the model's input. A crop starts left of it or above.
struct Placement {
  Rectangle area;
  int photo_width;
  int photo_height;
};

}  // namespace board
