// What the program knows about one model. model_config.cpp has the values, from manifest.json.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace board {

enum class Type { Float32, Float16, Int8, Int16, Int32, Int64, Uint8, Bool };

struct TensorSpec {
  const char* name;
  Type type;
  std::vector<int> shape;        // As in PyTorch (NCHW), with the whole batch.
  std::vector<int> board_shape;  // As CNRT lists it: padded to four axes, the second one last.
};

enum class Resize { Crop, Letterbox, Stretch, Pad };

struct Preprocessing {
  const char* why_not = nullptr;  // Why this model's input cannot be made from a photo, if so.
  int width = 0;
  int height = 0;
  int channels = 0;  // Grey, colour, or colour and alpha.
  Resize resize = Resize::Stretch;
  bool antialias = true;  // Pillow's bilinear resize, or else OpenCV's.
  bool bgr = false;
  std::uint8_t padding = 0;  // The grey around a photo that does not fill the input.
  // A value is (pixel / pixel_max - mean) / deviation. With firstconv, the chip computes that.
  float pixel_max = 255;
  std::vector<float> mean;
  std::vector<float> deviation;
};

// Where class scores lie in an output. A classifier has one place, a line of text one row of
// places, and a mask rows and columns. Steps are counted in values.
struct ScoreGrid {
  int output = 0;
  int rows = 0;
  int columns = 0;
  int classes = 0;
  std::size_t item_step = 0;
  std::size_t row_step = 0;
  std::size_t column_step = 0;
  std::size_t class_step = 0;
  float threshold = 0;  // A single score above this means class 1.
  int blank = 0;        // CTC's class for "no character".
};

struct Anchor {
  float width;  // In the input's pixels.
  float height;
};

struct YoloLevel {
  float stride;
  int box_output;
  int class_output;             // In YOLOv5, the same output.
  std::vector<Anchor> anchors;  // YOLOv8 has none.
};

struct Detector {
  std::vector<YoloLevel> levels;
  float confidence = 0;  // The score from which a box counts.
  float iou = 0;         // Of two boxes of a class that overlap by more, the better one stays.
};

enum class AnswerKind { Floats, Classes, Mask, Text, Yolov5, Yolov8, Boxes };

// Python's answer to some outputs, for checking own_decode.
struct AnswerVector {
  std::size_t length;      // In numbers.
  std::uint32_t checksum;  // Adler-32 of the outputs, then the answer.
};

// The files in vectors/, for `run_model check`.
struct TestVectors {
  int copies = 1;                        // How many samples make a batch.
  std::vector<std::uint32_t> checksums;  // By sample: Adler-32 of its inputs, then its outputs.
  std::vector<double> limits;            // By output: the largest relative error that passes.
  std::vector<AnswerVector> answers;
};

struct Config {
  const char* chip = "";
  int cores = 0;
  int batch = 0;
  bool firstconv = false;
  const char* stamp = "";  // Tells this bundle from any other.
  const char* function = "";
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  TestVectors vectors;

  Preprocessing preprocessing;

  AnswerKind answer = AnswerKind::Floats;
  AnswerKind own_answer = AnswerKind::Floats;  // What own_decode gives, where `answer` is Floats.
  const char* why_floats = "";     // Why the program has no decoder of its own.
  ScoreGrid scores;                // For classes, a mask or text.
  Detector detector;               // For boxes.
  std::vector<const char*> names;  // Of the classes, in UTF-8. Empty if they are unknown.
};

Config model_config();

}  // namespace board
