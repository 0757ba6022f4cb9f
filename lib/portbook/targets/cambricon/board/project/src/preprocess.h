// From a photo to the model's input, by the steps that made the calibration samples.
#pragma once

#include "config.h"
#include "image.h"
#include "tensor.h"

namespace board {

// Throws if this model's input cannot be made from a photo.
void require_photo_input(const Config& config);

// Writes the photo as the batch's `item` of `input`. Decoding needs the result.
Placement preprocess(const ImageView& photo, const Config& config, Tensor& input, int item);

}  // namespace board
