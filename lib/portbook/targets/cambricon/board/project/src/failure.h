#pragma once

#include <stdexcept>
#include <string>

namespace board {

// The one exception of this program. `portbook explain` knows each tag.
class Failure : public std::runtime_error {
 public:
  Failure(const std::string& tag, const std::string& cause, const std::string& fix)
      : std::runtime_error("[" + tag + "] " + cause + "\n  Fix: " + fix) {}
};

}  // namespace board
