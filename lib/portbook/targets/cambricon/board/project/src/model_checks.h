// Whether the card and the offline model are those that the bundle was made for. Each throws if
// not.
#pragma once

#include <cnrt.h>

#include <vector>

#include "config.h"
#include "tensor.h"

namespace board {

void check_card(int card, const Config& config);
void check_model(cnrtModel_t model, int card);

// Buffers in the model's own types, if its tensors are the manifest's.
std::vector<Tensor> inputs_of(cnrtFunction_t function, const Config& config);
std::vector<Tensor> outputs_of(cnrtFunction_t function, const Config& config);

}  // namespace board
