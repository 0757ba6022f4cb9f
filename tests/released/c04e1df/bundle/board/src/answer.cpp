#include "answer.h"

namespace board {
namespace {

const int kTopClasses = 5;

std::vector<Box> boxes_of(const std::vector<Box>& candidates, const Config& config,
                          const Placement& placement) {
  std::vector<Box> boxes = suppress(candidates, config.detector.iou);
  for (Box& box : boxes) box = on_photo(box, placement);
  return boxes;
}

std::string text_of(const std::vector<int>& characters, const Config& config) {
  std::string text;
  for (int number : characters) {
    if (config.names.empty()) {
      text += (text.empty() ? "" : " ") + std::to_string(number);
    } else {
      text += name_of(number, config);
    }
  }
  return text;
}

// An output whose first axis is not the batch belongs to all items alike.
Floats floats_of(const Tensor& output, const Config& config, int item) {
  const bool is_by_item = output.spec().board_shape.front() == config.batch;
  return is_by_item ? output.read_nchw(item, 1) : output.read_nchw();
}

}  // namespace

Answer decode(const std::vector<Tensor>& outputs, const Config& config, const Placement& placement,
              int item) {
  require_item(config, item);
  const ScoreGrid& grid = config.scores;
  const Tensor& scores = outputs[grid.output];
  Answer answer;
  switch (config.answer) {
    case AnswerKind::Classes: answer.classes = top_classes(scores, grid, item, kTopClasses); break;
    case AnswerKind::Mask:
      answer.mask = on_photo(best_classes(scores, grid, item), config.preprocessing, placement);
      break;
    case AnswerKind::Text:
      answer.text = text_of(read_characters(scores, grid, item), config);
      break;
    case AnswerKind::Yolov5:
      answer.boxes = boxes_of(yolov5_candidates(outputs, config.detector, item), config, placement);
      break;
    case AnswerKind::Yolov8:
      answer.boxes = boxes_of(yolov8_candidates(outputs, config.detector, item), config, placement);
      break;
    case AnswerKind::Floats:
      for (const Tensor& output : outputs) answer.floats.push_back(floats_of(output, config, item));
      break;
  }
  return answer;
}

std::string name_of(int class_number, const Config& config) {
  const bool is_named = 0 <= class_number && class_number < static_cast<int>(config.names.size());
  return is_named ? config.names[class_number] : "";
}

}  // namespace board
