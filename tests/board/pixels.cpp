// Lets test_pixels.py call the board's plain functions, as an application would.
#include <cstdio>
#include <cstring>

#include "answer.h"
#include "half.h"
#include "preprocess.h"

using namespace board;

// Weak, since the library of a bundle has its own.
__attribute__((weak)) bool board::own_decode(const NamedOutputs&, Answer&) { return false; }

template <typename Value>
bool read(Value* values, std::size_t count = 1) {
  return std::fread(values, sizeof(Value), count, stdin) == count;
}

// Each float as a half, then every half as a float.
void halves() {
  for (float value; read(&value);) {
    const std::uint16_t half = to_half(value);
    std::fwrite(&half, sizeof half, 1, stdout);
  }
  for (int half = 0; half < 65536; ++half) {
    const float value = from_half(half);
    std::fwrite(&value, sizeof value, 1, stdout);
  }
}

struct Case {
  int photo_width, photo_height, row_bytes, format;
  int width, height, channels, resize, bgr, type, antialias, padding;
  float pixel_max, mean[4], deviation[4];
};

// Each case is followed by its pixels. It becomes the second item of a batch of two.
void photos() {
  for (Case given; read(&given);) {
    std::vector<std::uint8_t> pixels(given.row_bytes * given.photo_height);
    if (!read(pixels.data(), pixels.size())) return;
    Config config;
    config.batch = 2;
    Preprocessing& steps = config.preprocessing;
    steps.width = given.width;
    steps.height = given.height;
    steps.channels = given.channels;
    steps.resize = static_cast<Resize>(given.resize);
    steps.bgr = given.bgr;
    steps.antialias = given.antialias;
    steps.padding = given.padding;
    steps.pixel_max = given.pixel_max;
    steps.mean.assign(given.mean, given.mean + steps.channels);
    steps.deviation.assign(given.deviation, given.deviation + steps.channels);

    const Type type = static_cast<Type>(given.type);
    const int depth = type == Type::Uint8 ? 4 : steps.channels;
    Tensor input({"x",
                  type,
                  {2, steps.channels, steps.height, steps.width},
                  {2, steps.height, steps.width, depth}});
    const ImageView photo = {pixels.data(), given.photo_width, given.photo_height,
                             static_cast<std::size_t>(given.row_bytes),
                             static_cast<PixelFormat>(given.format)};
    preprocess(photo, config, input, 1);

    // Through NCHW and back, which must change nothing.
    Tensor copy(input.spec());
    copy.write_nchw(input.read_nchw().values);
    if (std::memcmp(copy.data(), input.data(), input.byte_count()) != 0) return;
    std::fwrite(input.data(), 1, input.byte_count(), stdout);
  }
}

int main(int, char** arguments) { std::strcmp(arguments[1], "halves") == 0 ? halves() : photos(); }
