#include "cnrt_errors.h"

#include <algorithm>
#include <string>
#include <vector>

#include "failure.h"

namespace board {
namespace {

// By number, since no release of cnrt.h has all the names.
struct Advice {
  std::vector<int> codes;
  const char* cause;
  const char* fix;
};

Advice advice_for(int code) {
  const char* const copy_again = "Copy model.cambricon again, or compile it again.";
  const char* const read_dmesg = "Read the driver's message above and dmesg, and run cnmon.";
  const Advice known[] = {
      {{632007}, "An argument was invalid; while loading, the model file is.", copy_again},
      {{632008, 632019},
       "The host or the card has too little memory or other resources left.",
       "Stop other programs on the card (cnmon lists them), or lower batch_size."},
      {{632009}, "No card was found.", "Run cnmon, and load the driver if it lists none."},
      {{632012}, "Access was denied (inferred).", "Give this user access to /dev/cambricon_*."},
      {{632006, 632014},
       "The card is busy or not ready (inferred).",
       "Stop other programs on the card (cnmon lists them), and try again."},
      {{632020},
       "The model was compiled for another chip.",
       "Set the recipe's target to the card's chip, save, and compile again."},
      {{632021, 632022},
       "The model is empty, or has no function of that name.",
       "Compile model.cambricon again with the bundle's compile.py."},
      {{632024},
       "CNRT could not start: the driver's version does not fit, or CNRT_DEFAULT_DEVICE is wrong.",
       "Install the driver that belongs to this CNRT, and unset CNRT_DEFAULT_DEVICE."},
      {{632025},
       "The model failed while it ran on the card.",
       "Read dmesg. `python compile.py --mode layerwise` tries each layer."},
      {{632028, 632046, 632047}, "The driver failed.", read_dmesg},
      {{632030},
       "CNRT was already started with other flags.",
       "Call cnrtInit(0) everywhere in the program."},
      {{632036}, "A copy between the host and the card failed.", read_dmesg},
      {{632043},
       "The model is newer than this CNRT.",
       "Update the board's CNRT, or compile with the SDK that matches it."},
      {{632023, 632037}, "The model file is damaged or encrypted (inferred).", copy_again},
      {{632026, 632031, 632035, 632038},
       "CNRT refused a size, a shape or an operation (inferred).",
       "Compile model.cambricon and build board/ from the same offline folder."},
  };
  for (const Advice& advice : known) {
    if (std::count(advice.codes.begin(), advice.codes.end(), code)) return advice;
  }
  return {{}, "The system, the driver or the card failed, and CNRT does not say how.", read_dmesg};
}

}  // namespace

void require_success(cnrtRet_t code, const char* call) {
  if (code == CNRT_RET_SUCCESS) return;
  const Advice advice = advice_for(code);
  const char* text = cnrtGetErrorStr(code);
  throw Failure("board-cnrt",
                std::string(call) + " returned " + std::to_string(static_cast<int>(code)) + " (" +
                    (text ? text : "no text") + "). " + advice.cause,
                advice.fix);
}

}  // namespace board
