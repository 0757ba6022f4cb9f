#pragma once

#include <cnrt.h>

// cnrt.h has a CNRT_CHECK of its own, but that one exits.
#define CALL_CNRT(function, ...) board::require_success(function(__VA_ARGS__), #function)

namespace board {

// Throws a Failure with the cause and the fix, unless `call` succeeded.
void require_success(cnrtRet_t code, const char* call);

}  // namespace board
