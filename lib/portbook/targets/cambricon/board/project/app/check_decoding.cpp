// The part of `run_model check` that tests own_decode. It gets the simulated outputs, so a failure
// here is never the card's.
#include <algorithm>
#include <cmath>
#include <cstdio>

#include "answer.h"
#include "commands.h"
#include "failure.h"
#include "vectors.h"

namespace board {
namespace {

const double kMostError = 1e-3;       // Of floats, of a score, or as a share of a mask's pixels.
const float kMostPixelsApart = 0.1f;  // Of a box's side.

bool is_same_box(const Box& a, const Box& b) {
  const float gaps[] = {a.x1 - b.x1, a.y1 - b.y1, a.x2 - b.x2, a.y2 - b.y2};
  const auto is_small = [](float gap) { return std::fabs(gap) <= kMostPixelsApart; };
  return std::all_of(gaps, gaps + 4, is_small) && a.class_number == b.class_number &&
         std::fabs(a.score - b.score) <= kMostError;
}

std::string box_text(const Box& box) {
  char text[320];
  std::snprintf(text, sizeof text, "(%.1f, %.1f, %.1f, %.1f) with score %.3f and class %d", box.x1,
                box.y1, box.x2, box.y2, box.score, box.class_number);
  return text;
}

// Boxes may come in any order.
std::string compare_boxes(const std::vector<float>& rows, const Answer& answer, float least_score) {
  std::vector<Box> left;
  for (const Box& box : answer.boxes) {
    if (!(box.score < least_score)) left.push_back(box);
  }
  for (const float* row = rows.data(); row != rows.data() + rows.size(); row += 6) {
    const Box box = {row[0], row[1], row[2], row[3], row[4], static_cast<int>(row[5])};
    const auto match = std::find_if(left.begin(), left.end(),
                                    [&](const Box& other) { return is_same_box(box, other); });
    if (match == left.end()) {
      return "it lacks the box " + box_text(box) +
             (left.empty() ? "" : ", and has " + box_text(left.front()));
    }
    left.erase(match);
  }
  return left.empty() ? "" : "it has the extra box " + box_text(left.front());
}

std::string compare_masks(const std::vector<float>& expected, const Mask& mask) {
  if (mask.classes.size() != expected.size()) {
    return "its mask has " + std::to_string(mask.classes.size()) + " pixels, and Python's " +
           std::to_string(expected.size());
  }
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) wrong += mask.classes[i] != expected[i];
  const bool is_same = wrong <= kMostError * expected.size();
  return is_same ? "" : std::to_string(wrong) + " pixels have another class";
}

std::string compare_floats(const std::vector<float>& expected, const std::vector<Floats>& tensors) {
  std::vector<float> actual;
  for (const Floats& tensor : tensors) {
    actual.insert(actual.end(), tensor.values.begin(), tensor.values.end());
  }
  if (actual.size() != expected.size()) {
    return "it has " + std::to_string(actual.size()) + " values, and Python's " +
           std::to_string(expected.size());
  }
  const double error = relative_error(expected, actual);
  return error <= kMostError ? "" : "it is off by " + std::to_string(100 * error) + "%";
}

// Empty if the answer is Python's, and else how it differs.
std::string compare(const std::vector<float>& expected, const Answer& answer,
                    const Config& config) {
  if (config.own_answer == AnswerKind::Boxes) {
    return compare_boxes(expected, answer, config.detector.confidence);
  }
  if (config.own_answer == AnswerKind::Mask) return compare_masks(expected, answer.mask);
  if (config.own_answer == AnswerKind::Classes) {
    const int number = static_cast<int>(expected.at(0));
    const bool is_same = !answer.classes.empty() && answer.classes.front().number == number;
    return is_same ? "" : "its first class is not " + std::to_string(number);
  }
  if (config.own_answer == AnswerKind::Text) {
    std::string text;
    for (float byte : expected) text += static_cast<char>(static_cast<int>(byte));
    return text == answer.text ? "" : "it reads \"" + answer.text + "\", not \"" + text + "\"";
  }
  return compare_floats(expected, answer.floats);
}

std::vector<Floats> read_outputs(VectorReader& reader, const Config& config) {
  std::vector<Floats> outputs;
  for (const TensorSpec& spec : config.outputs) {
    std::vector<int> shape = spec.shape;
    shape.front() /= config.vectors.copies;
    const std::string name = "output" + std::to_string(outputs.size());
    outputs.push_back({shape, reader.read<float>(name, count_of(shape))});
  }
  return outputs;
}

}  // namespace

void check_decoding(const Config& config, const Options& options) {
  const std::vector<AnswerVector>& vectors = config.vectors.answers;
  std::size_t numbers = 0;
  for (std::size_t number = 0; number < vectors.size(); ++number) {
    VectorReader reader(options.vectors + "/answer" + std::to_string(number));
    const std::vector<Floats> outputs = read_outputs(reader, config);
    const std::vector<float> expected = reader.read<float>("python", vectors[number].length);
    reader.require_checksum(vectors[number].checksum);
    Answer answer;
    if (!own_decode(NamedOutputs(config, outputs), answer)) {
      std::printf("No decoding is checked, since src/own_decode.cpp is not filled in.\n");
      return;
    }
    const std::string difference = compare(expected, answer, config);
    if (!difference.empty()) {
      throw Failure("board-own-decode",
                    "FAIL: the card is right, but own_decode does not give Python's answer for "
                    "test vector " + std::to_string(number) + ": " + difference + ".",
                    "Correct src/own_decode.cpp, and build again.");
    }
    numbers += expected.size();
  }
  if (numbers) {
    std::printf("own_decode gives Python's answers for %zu test vectors.\n", vectors.size());
  } else if (config.answer == AnswerKind::Floats) {
    std::printf("No decoding is checked, since no test vector has an answer to compare with.\n");
  }
}

}  // namespace board
