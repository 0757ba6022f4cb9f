// From a YOLO head's raw maps to boxes. `item` is the photo's place in the batch.
#pragma once

#include <vector>

#include "config.h"
#include "image.h"
#include "tensor.h"

namespace board {

struct Box {
  float x1;
  float y1;
  float x2;
  float y2;
  float score;
  int class_number;
};

// Every cell that reaches the detector's confidence, with its best class, in the input's pixels.
std::vector<Box> yolov5_candidates(const std::vector<Tensor>& outputs, const Detector& detector,
                                   int item);
std::vector<Box> yolov8_candidates(const std::vector<Tensor>& outputs, const Detector& detector,
                                   int item);

// Non-maximum suppression within each class. The best box comes first.
std::vector<Box> suppress(std::vector<Box> candidates, float iou);

// From the input's pixels to the photo's, and cut off at its edges.
Box on_photo(Box box, const Placement& placement);

}  // namespace board
