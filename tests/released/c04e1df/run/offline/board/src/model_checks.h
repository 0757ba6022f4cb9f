// Whether the card and the offline model are those that the bundle was made for. Each throws if
// not.
#pragma once

#include <cnrt.h>

#include "config.h"

namespace board {

void check_card(int card, const Config& config);
void check_model(cnrtModel_t model, int card);
void check_tensors(cnrtFunction_t function, const Config& config);

}  // namespace board
