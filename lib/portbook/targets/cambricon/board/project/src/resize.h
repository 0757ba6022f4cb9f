#pragma once

#include "image.h"

namespace board {

// The `window` of the photo at `width` x `height`, equal in every byte to Pillow's bilinear resize.
// It averages all the pixels that it shrinks.
Image resize(const ImageView& photo, int width, int height, const Rectangle& window);

// The same for `antialias: false`. As in OpenCV, each new pixel comes from four old ones.
Image resize_plainly(const ImageView& photo, int width, int height, const Rectangle& window);

}  // namespace board
