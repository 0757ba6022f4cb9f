#include "boxes.h"

#include <algorithm>
#include <cmath>

namespace board {
namespace {

float sigmoid(float logit) { return 1 / (1 + std::exp(-logit)); }

// No lower logit can reach the confidence, so most cells cost no exponential. The slack leaves
// the close cases to the score itself.
float least_logit(float confidence) {
  const double nearly = confidence * 0.9999;
  return static_cast<float>(std::log(nearly / (1 - nearly)));
}

// The sizes of an NHWC map.
struct Grid {
  explicit Grid(const Tensor& map)
      : rows(map.spec().board_shape[1]),
        columns(map.spec().board_shape[2]),
        depth(map.spec().board_shape[3]) {}

  std::size_t cell(std::size_t item, int row, int column) const {
    return ((item * rows + row) * columns + column) * depth;
  }

  int rows;
  int columns;
  int depth;
};

// YOLOv8 gives each side as logits for the distances 0, 1, 2, ... cells. This is their mean.
float mean_distance(const float* logits, int bins) {
  const float largest = *std::max_element(logits, logits + bins);
  float total = 0;
  float weighted = 0;
  for (int bin = 0; bin < bins; ++bin) {
    const float weight = std::exp(logits[bin] - largest);
    total += weight;
    weighted += weight * bin;
  }
  return weighted / total;
}

// Counting has no early exit, so the compiler vectorises it.
bool any_reaches(const std::vector<float>& logits, float least) {
  int count = 0;
  for (float logit : logits) count += logit >= least;
  return count > 0;
}

float area(const Box& box) { return (box.x2 - box.x1) * (box.y2 - box.y1); }

bool overlaps(const Box& a, const Box& b, float iou) {
  const float width = std::max(std::min(a.x2, b.x2) - std::max(a.x1, b.x1), 0.0f);
  const float height = std::max(std::min(a.y2, b.y2) - std::max(a.y1, b.y1), 0.0f);
  const float shared = width * height;
  return shared > iou * std::max(area(a) + area(b) - shared, 0.0f);  // A box may be inside out.
}

float to_photo(float position, int start, int shown_size, int photo_size) {
  const float scaled = (position - start) * photo_size / shown_size;
  return std::min(std::max(scaled, 0.0f), static_cast<float>(photo_size));
}

}  // namespace

std::vector<Box> yolov5_candidates(const std::vector<Tensor>& outputs, const Detector& detector,
                                   int item) {
  enum { kX, kY, kWidth, kHeight, kObjectness, kFirstClass };
  const float least = least_logit(detector.confidence);
  std::vector<Box> found;
  for (const YoloLevel& level : detector.levels) {
    const Tensor& map = outputs[level.box_output];
    const Grid grid(map);
    const std::size_t anchors = level.anchors.size();
    std::vector<float> raw(grid.depth / anchors);
    std::vector<float> objectness(grid.rows * grid.columns * anchors);
    const std::size_t first = grid.cell(item, 0, 0);
    map.read(first + kObjectness, raw.size(), objectness);

    for (std::size_t i = 0; i < objectness.size(); ++i) {
      if (objectness[i] < least) continue;
      map.read(first + i * raw.size(), 1, raw);
      const auto classes = raw.begin() + kFirstClass;
      const auto best = std::max_element(classes, raw.end());
      const float score = sigmoid(objectness[i]) * (best == raw.end() ? 1 : sigmoid(*best));
      if (!(score >= detector.confidence)) continue;

      const Anchor& anchor = level.anchors[i % anchors];
      const int row = i / anchors / grid.columns;
      const int column = i / anchors % grid.columns;
      const float x = (column + 2 * sigmoid(raw[kX]) - 0.5f) * level.stride;
      const float y = (row + 2 * sigmoid(raw[kY]) - 0.5f) * level.stride;
      const float width = std::pow(2 * sigmoid(raw[kWidth]), 2.0f) * anchor.width;
      const float height = std::pow(2 * sigmoid(raw[kHeight]), 2.0f) * anchor.height;
      const int number = static_cast<int>(best - classes);
      found.push_back(
          {x - width / 2, y - height / 2, x + width / 2, y + height / 2, score, number});
    }
  }
  return found;
}

std::vector<Box> yolov8_candidates(const std::vector<Tensor>& outputs, const Detector& detector,
                                   int item) {
  const float least = least_logit(detector.confidence);
  std::vector<Box> found;
  for (const YoloLevel& level : detector.levels) {
    const Tensor& class_map = outputs[level.class_output];
    const Tensor& box_map = outputs[level.box_output];
    const Grid class_grid(class_map);
    const Grid box_grid(box_map);
    const int bins = box_grid.depth / 4;
    std::vector<float> logits(class_grid.depth);
    std::vector<float> sides(box_grid.depth);

    for (int row = 0; row < class_grid.rows; ++row) {
      for (int column = 0; column < class_grid.columns; ++column) {
        class_map.read(class_grid.cell(item, row, column), 1, logits);
        if (!any_reaches(logits, least)) continue;
        const auto best = std::max_element(logits.begin(), logits.end());
        const float score = sigmoid(*best);
        if (!(score >= detector.confidence)) continue;

        box_map.read(box_grid.cell(item, row, column), 1, sides);
        const float x1 = (column + 0.5f - mean_distance(&sides[0], bins)) * level.stride;
        const float y1 = (row + 0.5f - mean_distance(&sides[bins], bins)) * level.stride;
        const float x2 = (column + 0.5f + mean_distance(&sides[2 * bins], bins)) * level.stride;
        const float y2 = (row + 0.5f + mean_distance(&sides[3 * bins], bins)) * level.stride;
        found.push_back({x1, y1, x2, y2, score, static_cast<int>(best - logits.begin())});
      }
    }
  }
  return found;
}

std::vector<Box> suppress(std::vector<Box> candidates, float iou) {
  std::stable_sort(candidates.begin(), candidates.end(),
                   [](const Box& a, const Box& b) { return a.score > b.score; });
  std::vector<Box> kept;
  for (const Box& box : candidates) {
    const auto hides_it = [&](const Box& better) {
      return better.class_number == box.class_number && overlaps(better, box, iou);
    };
    if (std::none_of(kept.begin(), kept.end(), hides_it)) kept.push_back(box);
  }
  return kept;
}

Box on_photo(Box box, const Placement& placement) {
  const Rectangle& shown = placement.area;
  box.x1 = to_photo(box.x1, shown.left, shown.width, placement.photo_width);
  box.x2 = to_photo(box.x2, shown.left, shown.width, placement.photo_width);
  box.y1 = to_photo(box.y1, shown.top, shown.height, placement.photo_height);
  box.y2 = to_photo(box.y2, shown.top, shown.height, placement.photo_height);
  return box;
}

}  // namespace board
