#pragma once

#include "image.h"

namespace board {

// The `window` of the photo at `width` x `height`, equal in every byte to Pillow's bilinear resize,
// which made the calibration samples. Unlike OpenCV's, it averages all the pixels that it shrinks.
Image resize(const ImageView& photo, int width, int height, const Rectangle& window);

}  // namespace board
