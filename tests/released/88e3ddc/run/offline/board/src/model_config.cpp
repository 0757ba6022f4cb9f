// This model's constants, from manifest.json. portbook wrote them, and config.h explains them.
#include "config.h"

namespace board {

Config model_config() {
  Config config;
  config.chip = "MLU220";
  config.cores = 1;
  config.batch = 1;
  config.function = "subnet0";
  config.inputs = {
      {"image", Type::Float32, {1, 3, 32, 32}, {1, 32, 32, 3}},
  };
  config.outputs = {
      {"output", Type::Float32, {1, 8}, {1, 1, 1, 8}},
  };

  config.firstconv = false;
  config.stamp = "1f2d7825e40e57187db9adb69a92ae4e";
  config.vectors.copies = 1;
  config.vectors.checksums = {1040100074, 3697110995};
  config.vectors.limits = {0.0626};

  config.preprocessing.channels = 3;
  config.preprocessing.height = 32;
  config.preprocessing.width = 32;
  config.preprocessing.resize = Resize::Crop;
  config.preprocessing.antialias = true;
  config.preprocessing.bgr = false;
  config.preprocessing.padding = 114;
  config.preprocessing.pixel_max = 255;
  config.preprocessing.mean = {0.0, 0.0, 0.0};
  config.preprocessing.deviation = {1.0, 1.0, 1.0};

  config.answer = AnswerKind::Classes;
  config.scores.output = 0;
  config.scores.rows = 1;
  config.scores.columns = 1;
  config.scores.classes = 8;
  config.scores.item_step = 8;
  config.scores.row_step = 1;
  config.scores.column_step = 1;
  config.scores.class_step = 1;
  config.scores.threshold = 0.5;
  config.names = {
      "disc",
      "cross",
      "frame",
      "square",
      "ring",
      "diamond",
      "triangle",
      "saltire",
  };
  return config;
}

}  // namespace board
