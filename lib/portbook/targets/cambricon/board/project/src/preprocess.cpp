#include "preprocess.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "failure.h"
#include "half.h"
#include "resize.h"

namespace board {
namespace {

// A tie goes to the even number, as in Python.
int rounded(double size) { return std::max(1, static_cast<int>(std::nearbyint(size))); }

int centred(int size, int room) { return static_cast<int>(std::floor((room - size) / 2.0)); }

Rectangle place(const ImageView& photo, const Preprocessing& steps) {
  const double width = photo.width;
  const double height = photo.height;
  if (steps.resize == Resize::Stretch) return {0, 0, steps.width, steps.height};
  if (steps.resize == Resize::Pad) {  // A line that is too long is squeezed.
    return {0, 0, std::min(steps.width, rounded(width * steps.height / height)), steps.height};
  }
  const double across = steps.width / width;
  const double down = steps.height / height;
  const double scale =
      steps.resize == Resize::Crop ? std::max(across, down) : std::min(across, down);
  const int new_width = rounded(width * scale);
  const int new_height = rounded(height * scale);
  return {centred(new_width, steps.width), centred(new_height, steps.height), new_width,
          new_height};
}

// Pillow's weights for red, green and blue, in 16 bits.
Image to_grey(const ImageView& photo) {
  const int red = photo.format == PixelFormat::Rgb ? 0 : 2;
  Image grey(photo.width, photo.height, PixelFormat::Grey);
  for (int y = 0; y < photo.height; ++y) {
    const std::uint8_t* pixel = photo.row(y);
    std::uint8_t* row = grey.row(y);
    for (int x = 0; x < photo.width; ++x, pixel += 3) {
      row[x] = (pixel[red] * 19595 + pixel[1] * 38470 + pixel[2 - red] * 7471 + 0x8000) >> 16;
    }
  }
  return grey;
}

float normalised(int pixel, int channel, const Preprocessing& steps) {
  return (pixel / steps.pixel_max - steps.mean[channel]) / steps.deviation[channel];
}

// Writes `shown` at (left, top) of an NHWC item, and padding around it. `encode(pixel, channel)`
// gives the value to store; it is tabulated, since a pixel has only 256 values.
template <typename Stored, typename Encode>
void fill(const ImageView& shown, int left, int top, const Preprocessing& steps, Tensor& input,
          int item, Encode encode) {
  const int depth = input.spec().board_shape.back();
  Stored table[4][256] = {};  // firstconv's spare channels stay 0.
  for (int channel = 0; channel < steps.channels; ++channel) {
    for (int pixel = 0; pixel < 256; ++pixel) table[channel][pixel] = encode(pixel, channel);
  }
  const std::size_t row_length = static_cast<std::size_t>(steps.width) * depth;
  std::vector<Stored> padding(row_length);
  for (std::size_t i = 0; i < row_length; ++i) padding[i] = table[i % depth][steps.padding];

  // Which of a photo's bytes the first three channels take.
  const int photo_depth = channels_of(shown.format);
  const bool is_swapped = steps.bgr != (shown.format == PixelFormat::Bgr);
  const int second = photo_depth / 2;
  const int first = is_swapped ? 2 * second : 0;
  const int third = 2 * second - first;

  Stored* row = static_cast<Stored*>(input.data()) + row_length * steps.height * item;
  for (int y = 0; y < steps.height; ++y, row += row_length) {
    const bool has_photo = top <= y && y < top + shown.height;
    if (!has_photo || shown.width < steps.width) std::copy(padding.begin(), padding.end(), row);
    if (!has_photo) continue;
    const std::uint8_t* pixel = shown.row(y - top);
    Stored* values = row + left * depth;
    for (int x = 0; x < shown.width; ++x, pixel += photo_depth, values += depth) {
      values[0] = table[0][pixel[first]];
      if (depth == 1) continue;
      values[1] = table[1][pixel[second]];
      values[2] = table[2][pixel[third]];
      if (depth == 4) values[3] = table[3][255];  // A photo is opaque.
    }
  }
}

void require_pixels(const ImageView& photo) {
  const bool has_size = 0 < std::min(photo.width, photo.height) &&
                        std::max(photo.width, photo.height) <= kLongestSide;
  const std::size_t used_bytes = static_cast<std::size_t>(photo.width) * channels_of(photo.format);
  if (!photo.pixels || !has_size || photo.row_bytes < used_bytes) {
    throw Failure("board-usage", "preprocess got an image that is empty, huge or inconsistent.",
                  "Give it pixels, sides from 1 to 65536, and row_bytes of at least one row.");
  }
}

}  // namespace

void require_photo_input(const Config& config) {
  if (!config.preprocessing.why_not) return;
  throw Failure(
      "board-no-photos",
      std::string("This model takes no photo here: ") + config.preprocessing.why_not + ".",
      "Use `run_model check` and `run_model bench`. In your own program, fill the inputs "
      "with Tensor::write_nchw.");
}

Placement preprocess(const ImageView& photo, const Config& config, Tensor& input, int item) {
  require_photo_input(config);
  require_pixels(photo);
  require_item(config, item);
  const Preprocessing& steps = config.preprocessing;
  if (steps.channels == 1 && photo.format != PixelFormat::Grey) {
    return preprocess(to_grey(photo).view(), config, input, item);
  }

  // Of a crop, only the part that stays is computed.
  const Rectangle area = place(photo, steps);
  const Rectangle window = {std::max(-area.left, 0), std::max(-area.top, 0),
                            std::min(area.width, steps.width), std::min(area.height, steps.height)};
  const auto method = steps.antialias ? resize : resize_plainly;
  const Image resized = method(photo, area.width, area.height, window);
  const int left = std::max(area.left, 0);
  const int top = std::max(area.top, 0);

  if (input.spec().type == Type::Uint8) {  // firstconv
    fill<std::uint8_t>(resized.view(), left, top, steps, input, item,
                       [](int pixel, int) { return pixel; });
  } else if (input.spec().type == Type::Float16) {
    fill<std::uint16_t>(resized.view(), left, top, steps, input, item,
                        [&](int pixel, int c) { return to_half(normalised(pixel, c, steps)); });
  } else {
    fill<float>(resized.view(), left, top, steps, input, item,
                [&](int pixel, int c) { return normalised(pixel, c, steps); });
  }
  return {area, photo.width, photo.height};
}

}  // namespace board
