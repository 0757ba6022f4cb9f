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
      {"input", Type::Float32, {1, 3, 4, 4}, {1, 4, 4, 3}},
  };
  config.outputs = {
      {"3", Type::Float32, {1, 4}, {1, 1, 1, 4}},
  };

  config.vectors.copies = 1;
  config.vectors.checksums = {3681243905, 800675603};
  config.vectors.limits = {0.1};

  config.preprocessing.channels = 3;
  config.preprocessing.height = 4;
  config.preprocessing.width = 4;
  config.preprocessing.why_not = "its samples were tensors, so its preprocessing is unknown";

  config.answer = AnswerKind::Floats;
  config.why_floats = "the model ends with host.py, which has no C++ twin";
  return config;
}

}  // namespace board
