// From the chip's outputs to the answer for one photo, whatever the model's task.
#pragma once

#include <string>
#include <vector>

#include "boxes.h"
#include "config.h"
#include "scores.h"

namespace board {

struct Answer {
  AnswerKind kind = AnswerKind::Floats;  // Which of the others is filled.
  bool is_own = false;                   // Whether own_decode filled it.
  std::vector<ClassScore> classes;
  std::vector<Box> boxes;      // In the photo's pixels.
  Mask mask;                   // Of the photo's size.
  std::string text;            // In UTF-8; or class numbers, if the characters are unknown.
  std::vector<Floats> floats;  // By output, where nothing can be decoded.
};

// One sample's outputs, under the manifest's names.
class NamedOutputs {
 public:
  NamedOutputs(const Config& config, const std::vector<Floats>& outputs)
      : config_(config), outputs_(outputs) {}

  const Floats& at(const std::string& name) const;

 private:
  const Config& config_;
  const std::vector<Floats>& outputs_;
};

// The user's, in own_decode.cpp. False if it is not written.
bool own_decode(const NamedOutputs& outputs, Answer& answer);

// `placement` is what `preprocess` returned for this `item` of the batch.
Answer decode(const std::vector<Tensor>& outputs, const Config& config, const Placement& placement,
              int item);

// Empty if the class has none.
std::string name_of(int class_number, const Config& config);

}  // namespace board
