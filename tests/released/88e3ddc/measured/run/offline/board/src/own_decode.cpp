// This file is yours. Once you have edited it, saving again keeps it.
// Fill in the function, build again, and `run_model check` compares its answers with Python's.
//
// It must do what Python does after the chip: host.py, and then the decoding.
#include "answer.h"

namespace board {

// `outputs` are one sample's, as floats in PyTorch's order (NCHW):
//   outputs.at("3")  1x4
//
// Fill answer.floats, with one entry for each tensor that Python returns.
// Then return true.
bool own_decode(const NamedOutputs& outputs, Answer& answer) {
  (void)outputs;
  (void)answer;
  return false;  // Not written yet.
}

}  // namespace board
