#include "answer.h"

#include "failure.h"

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
  const int rows = output.spec().board_shape.front();
  if (rows % config.batch != 0) return output.read_nchw();
  return output.read_nchw(item * (rows / config.batch), rows / config.batch);
}

// The answer of own_decode if that is written, and else the plain outputs.
Answer own_answer(const std::vector<Tensor>& outputs, const Config& config,
                  const Placement& placement, int item) {
  Answer plain;
  for (const Tensor& output : outputs) plain.floats.push_back(floats_of(output, config, item));
  Answer own;
  if (!own_decode(NamedOutputs(config, plain.floats), own)) return plain;
  own.kind = config.own_answer;
  own.is_own = true;
  if (placement.area.width == 0) return own;  // There is no photo.
  for (Box& box : own.boxes) box = on_photo(box, placement);
  if (!own.mask.classes.empty()) own.mask = on_photo(own.mask, config.preprocessing, placement);
  return own;
}

}  // namespace

const Floats& NamedOutputs::at(const std::string& name) const {
  std::string names;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (name == config_.outputs[i].name) return outputs_[i];
    names += (i ? ", " : "") + std::string(config_.outputs[i].name);
  }
  throw Failure("board-own-decode", "own_decode asks for " + name + ", which is no output.",
                "Use these names in src/own_decode.cpp: " + names + ".");
}

Answer decode(const std::vector<Tensor>& outputs, const Config& config, const Placement& placement,
              int item) {
  require_item(config, item);
  const ScoreGrid& grid = config.scores;
  const Tensor& scores = outputs[grid.output];
  Answer answer;
  answer.kind = config.answer;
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
    case AnswerKind::Boxes:
    case AnswerKind::Floats: return own_answer(outputs, config, placement, item);
  }
  return answer;
}

std::string name_of(int class_number, const Config& config) {
  const bool is_named = 0 <= class_number && class_number < static_cast<int>(config.names.size());
  return is_named ? config.names[class_number] : "";
}

}  // namespace board
