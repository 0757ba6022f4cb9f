// From class scores to the top classes, a mask or text. `item` is the photo's place in the batch.
#pragma once

#include <cstdint>
#include <vector>

#include "config.h"
#include "image.h"
#include "tensor.h"

namespace board {

struct ClassScore {
  int number;
  float score;  // As the model gives it: a logit stays a logit.
};

// A class number for each pixel, row by row.
struct Mask {
  enum : std::uint16_t { kUnseen = 0xffff };  // Where the crop hid the photo from the model.

  int width = 0;
  int height = 0;
  std::vector<std::uint16_t> classes;
};

// At most `count`, the best first. A model with a single output value gives one.
std::vector<ClassScore> top_classes(const Tensor& output, const ScoreGrid& grid, int item,
                                    int count);

// At the output's own size.
Mask best_classes(const Tensor& output, const ScoreGrid& grid, int item);

// At the photo's size: each pixel takes the class of the cell in which its centre fell.
Mask on_photo(const Mask& mask, const Preprocessing& steps, const Placement& placement);

// CTC: the best class of each step, without repeats and blanks.
std::vector<int> read_characters(const Tensor& output, const ScoreGrid& grid, int item);

}  // namespace board
