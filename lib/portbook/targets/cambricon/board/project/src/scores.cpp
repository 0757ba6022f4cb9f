#include "scores.h"

#include <algorithm>
#include <cmath>

namespace board {
namespace {

int class_of(const std::vector<float>& scores, const Tensor& output, const ScoreGrid& grid) {
  if (scores.size() > 1) return std::max_element(scores.begin(), scores.end()) - scores.begin();
  if (output.is_float()) return scores[0] > grid.threshold;
  return static_cast<int>(scores[0]);  // An integer is a class number already.
}

// The class of each place, row by row.
template <typename Number>
std::vector<Number> classes_of(const Tensor& output, const ScoreGrid& grid, int item) {
  std::vector<Number> classes;
  classes.reserve(static_cast<std::size_t>(grid.rows) * grid.columns);
  std::vector<float> scores(grid.classes);
  for (int row = 0; row < grid.rows; ++row) {
    const std::size_t first = item * grid.item_step + row * grid.row_step;
    for (int column = 0; column < grid.columns; ++column) {
      output.read(first + column * grid.column_step, grid.class_step, scores);
      classes.push_back(class_of(scores, output, grid));
    }
  }
  return classes;
}

// Along one axis: the mask's cell for each of the photo's pixels, or -1 outside the input.
std::vector<int> cells_along(int photo_size, int start, int shown_size, int input_size, int cells) {
  std::vector<int> found(photo_size);
  for (int pixel = 0; pixel < photo_size; ++pixel) {
    const double on_input = start + (pixel + 0.5) * shown_size / photo_size;
    const double cell = std::floor(on_input * cells / input_size);
    found[pixel] = 0 <= cell && cell < cells ? static_cast<int>(cell) : -1;
  }
  return found;
}

}  // namespace

std::vector<ClassScore> top_classes(const Tensor& output, const ScoreGrid& grid, int item,
                                    int count) {
  std::vector<float> scores(grid.classes);
  output.read(item * grid.item_step, grid.class_step, scores);
  if (grid.classes == 1) return {{class_of(scores, output, grid), scores[0]}};

  std::vector<ClassScore> ranked;
  for (int number = 0; number < grid.classes; ++number) ranked.push_back({number, scores[number]});
  const auto is_better = [](const ClassScore& a, const ClassScore& b) {
    return a.score != b.score ? a.score > b.score : a.number < b.number;
  };
  const auto end = ranked.begin() + std::min(count, grid.classes);
  std::partial_sort(ranked.begin(), end, ranked.end(), is_better);
  ranked.erase(end, ranked.end());
  return ranked;
}

Mask best_classes(const Tensor& output, const ScoreGrid& grid, int item) {
  Mask mask;
  mask.width = grid.columns;
  mask.height = grid.rows;
  mask.classes = classes_of<std::uint16_t>(output, grid, item);
  return mask;
}

Mask on_photo(const Mask& mask, const Preprocessing& steps, const Placement& placement) {
  const Rectangle& shown = placement.area;
  Mask result;
  result.width = placement.photo_width;
  result.height = placement.photo_height;
  result.classes.resize(static_cast<std::size_t>(result.width) * result.height, Mask::kUnseen);
  const auto columns = cells_along(result.width, shown.left, shown.width, steps.width, mask.width);
  const auto rows = cells_along(result.height, shown.top, shown.height, steps.height, mask.height);
  std::uint16_t* pixel = result.classes.data();
  for (int row : rows) {
    for (int column : columns) {
      if (row >= 0 && column >= 0) *pixel = mask.classes[row * mask.width + column];
      ++pixel;
    }
  }
  return result;
}

std::vector<int> read_characters(const Tensor& output, const ScoreGrid& grid, int item) {
  std::vector<int> steps = classes_of<int>(output, grid, item);
  steps.erase(std::unique(steps.begin(), steps.end()), steps.end());
  steps.erase(std::remove(steps.begin(), steps.end(), grid.blank), steps.end());
  return steps;
}

}  // namespace board
