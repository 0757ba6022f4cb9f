// This model's constants, from manifest.json. portbook wrote them, and config.h explains them.
#include "config.h"

namespace board {

Config model_config() {
  Config config;
  config.chip = "MLU220";
  config.cores = 1;
  config.batch = 4;
  config.function = "subnet0";
  config.inputs = {
      {"input", Type::Float32, {4, 3, 4, 4}, {4, 4, 4, 3}},
  };
  config.outputs = {
      {"3", Type::Float32, {4, 4}, {4, 1, 1, 4}},
  };

  config.firstconv = false;
  config.stamp = "82b70e034887d237dac302ecfe369fd1";
  config.vectors.copies = 4;
  config.vectors.checksums = {1889951732, 4026885820};
  config.vectors.limits = {0.1};

  config.preprocessing.channels = 3;
  config.preprocessing.height = 4;
  config.preprocessing.width = 4;
  config.preprocessing.why_not = "its samples were tensors, so its preprocessing is unknown";

  config.answer = AnswerKind::Floats;
  config.why_floats = "the model ends with host.py";
  config.own_answer = AnswerKind::Floats;
  config.vectors.answers = {{4, 4140830522}, {4, 579932376}};
  config.detector.confidence = 0;
  return config;
}

}  // namespace board
