// From the chip's outputs to the answer for one photo, whatever the model's task.
#pragma once

#include <string>
#include <vector>

#include "boxes.h"
#include "config.h"
#include "scores.h"

namespace board {

// Config::answer says which of these is filled.
struct Answer {
  std::vector<ClassScore> classes;
  std::vector<Box> boxes;      // In the photo's pixels.
  Mask mask;                   // Of the photo's size.
  std::string text;            // In UTF-8; or class numbers, if the characters are unknown.
  std::vector<Floats> floats;  // By output, where nothing can be decoded.
};

// `placement` is what `preprocess` returned for this `item` of the batch.
Answer decode(const std::vector<Tensor>& outputs, const Config& config, const Placement& placement,
              int item);

// Empty if the class has none.
std::string name_of(int class_number, const Config& config);

}  // namespace board
