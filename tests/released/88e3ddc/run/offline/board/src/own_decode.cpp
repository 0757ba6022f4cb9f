// This file is yours. Once you have edited it, saving again keeps it.
// This model does not need it, since the program has its own decoder for the outputs.
#include "answer.h"

namespace board {

// `outputs` are one sample's, as floats in PyTorch's order (NCHW):
//   outputs.at("output")  1x8
//
// Fill answer.classes, with the best class first.
// Then return true.
bool own_decode(const NamedOutputs& outputs, Answer& answer) {
  (void)outputs;
  (void)answer;
  return false;  // Not written yet.
}

}  // namespace board
